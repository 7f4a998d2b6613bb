"""`run`, `backfill` and `retry`, which take CVEs through all stages."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.cli.options import (
    Benchmarks,
    Branch,
    Config,
    Exhaustive,
    Format,
    FormatOption,
    Method,
    NoWait,
    Pairs,
    Runs,
    Threshold,
    Tree,
)
from patchwatt.cli.output import duration, print_rows, say, tell, write_csv, write_json
from patchwatt.cli.session import session
from patchwatt.errors import UsageError
from patchwatt.outcomes import Outcome

if TYPE_CHECKING:
    from patchwatt.stages.backfill import Preview


def run(
    cves: Annotated[list[str], typer.Argument(metavar="CVE...", help="Ingested CVEs.")],
    tree: Tree = None,
    branch: Branch = None,
    config: Config = None,
    benchmarks: Benchmarks = None,
    pairs: Pairs = None,
    runs: Runs = None,
    threshold: Threshold = None,
    method: Method = None,
    exhaustive: Exhaustive = False,
    no_wait: NoWait = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Take CVEs through all stages: on the stack if it is up, else in this process."""
    from patchwatt.cli.waiting import print_outcomes, wait_for
    from patchwatt.settings import load_settings
    from patchwatt.stages.submit import request_cves

    settings = load_settings(
        repository=tree,
        branch=branch,
        config=config,
        benchmarks=benchmarks,
        pairs=pairs,
        runs=runs,
        threshold=threshold,
        method=method,
        prefilter="exhaustive" if exhaustive else None,
    )
    with session(settings) as (context, display):
        rows = wait_for(context, display, [request_cves(context, cves).id], wait=not no_wait)
    print_outcomes(rows, form)


def retry(
    cves: Annotated[
        list[str] | None, typer.Argument(metavar="[CVE]...", help="Also if their kernel was at fault.")
    ] = None,
    no_wait: NoWait = False,
) -> None:
    """Requeue what failed through no fault of the kernel, or any failure of the named CVEs."""
    from patchwatt.cli.waiting import see_through
    from patchwatt.database.backlog import Scope
    from patchwatt.stages.submit import requeue_failures

    with session() as (context, display):
        requeued = requeue_failures(context, cves or [])
        tell(f"Requeued the jobs of {len(requeued)} CVEs." if requeued else "Nothing has failed.")
        if requeued:
            see_through(context, display, Scope(cves=requeued), wait=not no_wait)


def backfill(
    versions: Annotated[str, typer.Argument(metavar="FROM..TO", help="Such as 4.0..6.2, 6.1.170..6.1.176 or 6.12..")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the CVEs and estimate the machine time.")] = False,
    pause: Annotated[bool, typer.Option("--pause", help="Start no more of its jobs.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on after a pause.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Drop its open work and keep its results.")] = False,
    tree: Tree = None,
    branch: Branch = None,
    config: Config = None,
    benchmarks: Benchmarks = None,
    pairs: Pairs = None,
    runs: Runs = None,
    threshold: Threshold = None,
    method: Method = None,
    exhaustive: Exhaustive = False,
    no_wait: NoWait = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Take every CVE fixed in a range of kernel versions through all stages."""

    from patchwatt.cli.waiting import fail_if_infrastructure_did, wait_for
    from patchwatt.settings import load_settings
    from patchwatt.stages.backfill import Action, preview, steer

    if dry_run + pause + resume + cancel > 1:
        raise UsageError("Give only one of --dry-run, --pause, --resume and --cancel.")
    action = Action.PAUSE if pause else Action.RESUME if resume else Action.CANCEL if cancel else Action.START
    settings = load_settings(
        repository=tree,
        branch=branch,
        config=config,
        benchmarks=benchmarks,
        pairs=pairs,
        runs=runs,
        threshold=threshold,
        method=method,
        prefilter="exhaustive" if exhaustive else None,
    )
    with session(settings) as (context, display):
        if dry_run:
            _print_preview(preview(context, versions), form)
            return
        steered = steer(context, versions, action)
        tell(steered.summary)
        if pause or cancel:
            return
        rows = wait_for(context, display, [steered.request.id], wait=not no_wait)
    counts = Counter(row.outcome for row in rows)
    print_rows([{"outcome": name, "cves": counts[name]} for name in Outcome if counts[name]], ["outcome", "cves"], form)
    fail_if_infrastructure_did(counts.elements())


def _print_preview(preview: Preview, form: Format) -> None:

    if form is Format.JSON:
        write_json(vars(preview))
    elif form is Format.CSV:
        write_csv([vars(preview)], [column for column in vars(preview) if column not in ("by_feed", "warnings")])
    else:
        say(f"{preview.cves} CVEs were fixed in {preview.versions}.")
        for feed, count in preview.by_feed.items():
            say(f"  {count} are in {feed}")
        say(f"{preview.without_fix} have no fix to compare on {preview.branch}; {preview.already_ended} have ended.")
        say(f"{preview.fixes_to_compare} distinct fixes remain.")
        if preview.fixes_to_compare:
            say(f"Estimated machine time: {duration(preview.estimated_seconds)}.")
    for warning in preview.warnings:
        tell(f"Warning: {warning}")
