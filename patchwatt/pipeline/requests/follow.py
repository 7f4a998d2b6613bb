"""Following the feeds, as `ingest` and the scheduled DAG both do it.

Each feed is stored whole or not at all. The standing requests then take up the CVEs that are news to them.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import InfraError, PatchwattError
from patchwatt.base.files import machine_lock
from patchwatt.base.progress import Progress
from patchwatt.base.settings import Settings
from patchwatt.base.versions import Version, VersionRange
from patchwatt.feeds.fix import fix_on, is_in_range
from patchwatt.feeds.merge import merge
from patchwatt.feeds.read import Feed, read_feed
from patchwatt.feeds.record import Record
from patchwatt.feeds.sources import DEFAULT_FEEDS, canonical
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import cves, requests
from patchwatt.pipeline.database.connection import Database, advisory_lock, insert
from patchwatt.pipeline.database.requests import Request
from patchwatt.pipeline.requests.submit import look_for_missing_commits, target_from

TOLERATED_SHRINKING = 0.05
CVES_AT_A_TIME = 1000

Earlier = Mapping[str, Record] | None
"""The records as they were before. None when all is history: a feed's first read, or a new request."""


log = logging.getLogger(__name__)


@dataclass
class FeedUpdate:
    """What came of reading one feed."""

    source: str
    records: int | None = None
    new: int = 0
    changed: int = 0
    followed: int = 0
    """Fixes that the pipeline takes up because of this feed."""
    problems: list[str] = field(default_factory=list)
    error: PatchwattError | None = None


def follow(context: Context, named: Sequence[str] = (), *, accept_shrunk: bool = False) -> list[FeedUpdate]:
    """Read the feeds and queue what the settings say to follow. Failures are in the updates."""
    failures = []
    try:
        if context.settings.repository:
            _follow_the_settings(context)
    except PatchwattError as error:
        failures.append(FeedUpdate("the settings", error=error))  # the feeds are still worth reading
    updates = [*failures, *ingest_feeds(context, sources_of(context.settings, named), accept_shrunk=accept_shrunk)]
    for repository in {request.target.repository for request in requests.standing(context.db)}:
        try:
            look_for_missing_commits(context, repository)
        except PatchwattError as error:
            log.warning("Missing commits were not looked for again: %s", error)
    return updates


def catch_up(context: Context) -> None:
    """The scheduled round. Nothing is downloaded until the settings name a feed or a repository."""
    if not (context.settings.feeds or context.settings.repository):
        log.info("The settings name no feeds and no repository, so there is nothing to follow.")
        return
    with machine_lock(context.settings.lock_dir, alone=False, progress=context.progress):
        updates = follow(context)
    for update in updates:
        log.info("%s: %d new, %d changed, %d followed", update.source, update.new, update.changed, update.followed)
        for problem in update.problems:
            log.warning("%s", problem)
    raise_failures(updates)


def _follow_the_settings(context: Context) -> None:
    db, since, target = context.db, context.settings.since or "", target_from(context)
    with advisory_lock(db, "feeds"), db.transaction():
        earlier = [request for request in requests.standing(db) if request.kind == "follow"]
        if any((request.scope, request.target) == (since, target) for request in earlier):
            return
        request = requests.activate(db, "follow", since, target)
        for replaced in earlier:
            requests.set_state(db, replaced.id, "cancelled")
            if replaced.scope == since:  # what was news then cannot be told from history now
                records = cves.get(db, requests.members(db, replaced.id))
                requests.want(db, request, {cve: fix_on(record, target.branch) for cve, record in records.items()})
        take_up(db, request, cves.every(db))


def sources_of(settings: Settings, named: Sequence[str] = ()) -> Sequence[str]:
    return named or settings.feeds or DEFAULT_FEEDS


def read(settings: Settings, source: str, progress: Progress, known_fingerprint: str | None = None) -> Feed | None:
    return read_feed(source, settings.home / "feeds", known_fingerprint, progress)


def ingest_feeds(context: Context, sources: Sequence[str], *, accept_shrunk: bool = False) -> Iterator[FeedUpdate]:
    """A feed that fails does not keep the others from being read."""
    for source in sources:
        update = FeedUpdate(source=canonical(source))
        standing = update.source in map(canonical, sources_of(context.settings))
        with advisory_lock(context.db, "feeds"):
            if standing:
                insert(context.db, "feeds", {"source": update.source})
            try:
                _ingest(context, source, update, standing=standing, accept_shrunk=accept_shrunk)
            except PatchwattError as error:
                update.error = error
            cves.set_feed_error(context.db, update.source, str(update.error) if update.error else None)
        yield update


def raise_failures(updates: Sequence[FeedUpdate]) -> None:
    if errors := [update.error for update in updates if update.error]:
        worst = max(errors, key=lambda error: error.exit_code)
        raise type(worst)("\n".join(map(str, errors)))


def _ingest(context: Context, source: str, update: FeedUpdate, *, standing: bool, accept_shrunk: bool) -> None:
    db = context.db
    before = cves.feed(db, update.source) or {"fingerprint": None, "records": None}
    feed = read(context.settings, source, context.progress, before["fingerprint"])
    update.records = before["records"] if feed is None else len(feed.records)
    if feed is None:
        return
    update.problems = feed.problems
    shrunk = len(feed.records) < (before["records"] or 0) * (1 - TOLERATED_SHRINKING)
    if shrunk and (feed.complete or standing) and not accept_shrunk:
        raise InfraError(
            f"{update.source} has {len(feed.records)} records and had {before['records']}, so it may be cut short. "
            "Nothing was changed. If it is right, ingest it once with --accept-shrunk."
        )
    with db.transaction():
        own = [record.cve for record in feed.records if record.format == "team"]
        # Earlier releases took files of public feeds for a team's table, and followed every CVE in them.
        mistaken = cves.remove_team_records(db, update.source, own) if feed.complete else set()
        cves.save_feed(db, update.source, feed.fingerprint, len(feed.records), feed.problems)
        touched = set(mistaken)
        for start in range(0, len(feed.all_records), CVES_AT_A_TIME):
            touched.update(cves.save_records(db, update.source, feed.all_records[start : start + CVES_AT_A_TIME]))
        ordered = sorted(touched)
        for start in range(0, len(ordered), CVES_AT_A_TIME):
            context.progress("storing CVEs", start, len(ordered))
            changed, earlier = _merge(db, ordered[start : start + CVES_AT_A_TIME])
            update.new += sum(record.cve not in earlier for record in changed)
            update.changed += sum(record.cve in earlier for record in changed)
            update.followed += _pass_on(db, changed, None if before["records"] is None else earlier, mistaken)


def _merge(db: Database, touched: Sequence[str]) -> tuple[list[Record], dict[str, Record]]:
    """The records that have changed, and all as they were before."""
    before = cves.get(db, touched)
    merged = {cve: Record(cve, is_state_stated=False) for cve in before}  # for one that no feed speaks of any more
    merged |= {records[0].cve: merge(records) for records in cves.records_by_cve(db, touched)}
    known = (record for cve, record in merged.items() if record.is_about_kernel or cve in before)
    changed = [record for record in known if record != before.get(record.cve)]
    cves.save_merged(db, changed)
    return changed, before


def _pass_on(db: Database, changed: Sequence[Record], earlier: Earlier, mistaken: set[str]) -> int:
    """Bring every request up to date, and count the CVEs taken up. Work that only a mistake asked for is withdrawn."""
    taken: set[str] = set()
    corrected = [record for record in changed if record.cve in mistaken]
    for request in requests.standing(db):
        taken.update(take_up(db, request, (record for record in changed if record.cve not in mistaken), earlier))
        if corrected:
            take_up(db, request, corrected)
            unwanted = (record.cve for record in corrected if not _selects(request, record, None))
            requests.withdraw_pending(db, request.id, [] if request.kind == "run" else list(unwanted))
    return len(taken)


def take_up(db: Database, request: Request, records: Iterable[Record], earlier: Earlier = None) -> list[str]:
    members = requests.members(db, request.id)
    fixes = {
        record.cve: fix_on(record, request.target.branch)
        for record in records
        if record.state == "published" and (record.cve in members or _selects(request, record, earlier))
    }
    return requests.want(db, request, fixes)


def _selects(request: Request, record: Record, earlier: Earlier) -> bool:
    if request.kind == "backfill":
        return is_in_range(record, VersionRange.parse(request.scope), request.target.branch)
    return request.kind == "follow" and _is_followed(record, request.target.branch, request.scope, earlier)


def _is_followed(record: Record, branch: str, since: str, earlier: Earlier) -> bool:
    fix = fix_on(record, branch)
    if record.vendor_specific:
        return False
    if since and fix.fixed_in:
        return Version.parse(fix.fixed_in) >= Version.parse(since)
    if record.own_fix or fix.outcome in (Outcome.NOT_AFFECTED, Outcome.NOT_YET_BACKPORTED):
        return True  # a team's own list is a request in itself, and those two outcomes cost no machine time
    if earlier is None:
        return False
    old = earlier.get(record.cve)
    return old is None or old.state != record.state or fix_on(old, branch).commits != fix.commits
