"""Changes as a feed's CVEs, through the ingest and screen jobs of an empty ledger that knows only the base's map."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from psycopg import sql
from psycopg.conninfo import make_conninfo

from benchmarks.screening.changes import Change
from benchmarks.screening.tiers import Tiers
from patchwatt.feeds.fix import Fix
from patchwatt.pipeline.context import Context, open_context
from patchwatt.pipeline.database import backlog, requests
from patchwatt.pipeline.kinds import Kind
from patchwatt.pipeline.queue import tasks
from patchwatt.pipeline.requests import follow, submit


def screen_as_cves(tiers: Tiers, changes: Sequence[Change]) -> None:
    record = tiers.record
    record.entry("bulk").clear()
    with _empty_ledger(tiers) as context:
        _request(context, changes)
        for kind in (Kind.INGEST, Kind.SCREEN):
            with record.timing_database(context.db, "bulk", kind), record.timing("bulk", kind):
                waiting = backlog.waiting(context.db, backlog.EVERYTHING, [kind], len(changes))
                tasks.run_each(context, [job.job_id for job in waiting])
            record.entry("bulk", kind)["jobs"] = len(waiting)


def _request(context: Context, changes: Sequence[Change]) -> None:
    fixes = {f"CVE-2099-{number:05}": Fix((change.post,)) for number, change in enumerate(changes, 1)}
    with tempfile.TemporaryDirectory() as folder:
        feed = Path(folder, "made-up.csv")
        feed.write_text("cve,commit\n" + "".join(f"{cve},{fix.commits[0]}\n" for cve, fix in fixes.items()))
        follow.raise_failures(list(follow.ingest_feeds(context, [str(feed)])))
    request = requests.activate(context.db, "run", "made-up CVEs", submit.target_from(context))
    requests.want(context.db, request, fixes)


@contextmanager
def _empty_ledger(tiers: Tiers) -> Iterator[Context]:
    main = tiers.context
    name = f"{main.db.info.dbname}_bulk"
    drop = sql.SQL("drop database if exists {} with (force)").format(sql.Identifier(name))
    main.db.execute(drop)
    main.db.execute(sql.SQL("create database {}").format(sql.Identifier(name)))
    changed = {"database_url": make_conninfo(main.database_url, dbname=name), "repository": tiers.repository.source}
    try:
        with open_context(main.settings.model_copy(update=changed)) as context:
            for table in ("configs", "kernels", "bases", "derived"):
                with (
                    main.db.cursor().copy(f"copy {table} to stdout") as source,
                    context.db.cursor().copy(f"copy {table} from stdin") as copy,
                ):
                    copy.write(b"".join(source))
            yield context
    finally:
        main.db.execute(drop)
