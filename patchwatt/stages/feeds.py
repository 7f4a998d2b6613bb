"""Stores what the feeds say. Each feed is stored whole or not at all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from patchwatt.database import cves
from patchwatt.database.connection import advisory_lock
from patchwatt.errors import InfraError, PatchwattError
from patchwatt.feeds.merge import merge
from patchwatt.feeds.read import Feed, read_feed
from patchwatt.feeds.record import Record
from patchwatt.feeds.sources import DEFAULT_FEEDS, canonical
from patchwatt.progress import Progress
from patchwatt.settings import Settings
from patchwatt.stages.context import Context
from patchwatt.stages.request_rules import pass_on, select_again

TOLERATED_SHRINKING = 0.05
CVES_AT_A_TIME = 1000


@dataclass
class Report:
    source: str
    records: int | None = None
    new: int = 0
    changed: int = 0
    followed: int = 0
    """Fixes that the pipeline takes up because of this feed."""
    problems: list[str] = field(default_factory=list)
    error: PatchwattError | None = None


def sources_of(settings: Settings, named: Sequence[str] = ()) -> Sequence[str]:
    return named or settings.feeds or DEFAULT_FEEDS


def read(settings: Settings, source: str, progress: Progress, known_fingerprint: str | None = None) -> Feed | None:
    return read_feed(source, settings.home / "feeds", known_fingerprint, progress)


def ingest_feeds(context: Context, sources: Sequence[str], *, accept_shrunk: bool = False) -> Iterator[Report]:
    """A feed that fails does not keep the others from being read."""
    for source in sources:
        report = Report(source=canonical(source))
        standing = report.source in map(canonical, sources_of(context.settings))
        with advisory_lock(context.db, "feeds"):
            if standing:
                cves.add_feed(context.db, report.source)
            try:
                _ingest(context, source, report, standing=standing, accept_shrunk=accept_shrunk)
            except PatchwattError as error:
                report.error = error
            cves.set_feed_error(context.db, report.source, str(report.error) if report.error else None)
        yield report


def raise_failures(reports: Sequence[Report]) -> None:
    if errors := [report.error for report in reports if report.error]:
        worst = max(errors, key=lambda error: error.exit_code)
        raise type(worst)("\n".join(map(str, errors)))


def _ingest(context: Context, source: str, report: Report, *, standing: bool, accept_shrunk: bool) -> None:
    db = context.db
    before = cves.feed(db, report.source) or {"fingerprint": None, "records": None}
    feed = read(context.settings, source, context.progress, before["fingerprint"])
    report.records = before["records"] if feed is None else len(feed.records)
    if feed is None:
        return
    report.problems = feed.problems
    shrunk = len(feed.records) < (before["records"] or 0) * (1 - TOLERATED_SHRINKING)
    if shrunk and (feed.complete or standing) and not accept_shrunk:
        raise InfraError(
            f"{report.source} has {len(feed.records)} records and had {before['records']}, so it may be cut short. "
            "Nothing was changed. If it is right, ingest it once with --accept-shrunk."
        )
    with db.transaction():
        cves.add_feed(db, report.source)
        own = [record.cve for record in feed.records if record.format == "team"]
        # Earlier releases took files of public feeds for a team's table, and followed every CVE in them.
        mistaken = cves.remove_team_records(db, report.source, own) if feed.complete else []
        touched = sorted({*mistaken, *cves.save_records(db, report.source, [*feed.records, *feed.rejections])})
        cves.save_feed(db, report.source, feed.fingerprint, len(feed.records), feed.problems)
        for start in range(0, len(touched), CVES_AT_A_TIME):
            context.progress("storing CVEs", start, len(touched))
            batch = touched[start : start + CVES_AT_A_TIME]
            _merge(context, batch, set(mistaken), report, first_read=before["records"] is None)


def _merge(context: Context, touched: Sequence[str], mistaken: set[str], report: Report, *, first_read: bool) -> None:
    before = cves.get(context.db, touched)
    merged = {cve: Record(cve, is_state_stated=False) for cve in before}  # for one that no feed speaks of any more
    merged |= {records[0].cve: merge(records) for records in cves.records_by_cve(context.db, touched)}
    known = (record for cve, record in merged.items() if record.is_about_kernel or cve in before)
    changed = [record for record in known if record != before.get(record.cve)]
    cves.save_merged(context.db, changed)
    new = sum(record.cve not in before for record in changed)
    report.new += new
    report.changed += len(changed) - new
    news = [record for record in changed if record.cve not in mistaken]
    report.followed += pass_on(context.db, news, None if first_read else before)
    if corrected := [record for record in changed if record.cve in mistaken]:
        select_again(context.db, corrected)
