"""Which CVEs a standing request takes up, at first and as the feeds change."""

from collections.abc import Iterable, Mapping, Sequence

from patchwatt.database import requests
from patchwatt.database.connection import Database
from patchwatt.database.requests import Request
from patchwatt.feeds.fix import fix_on, is_in_range
from patchwatt.feeds.record import Record
from patchwatt.outcomes import Outcome
from patchwatt.versions import Version, VersionRange

Earlier = Mapping[str, Record] | None
"""The records as they were before. None when all is history: a feed's first read, or a new request."""


def pass_on(db: Database, changed: Sequence[Record], earlier: Earlier) -> int:
    """Bring every request up to date with these records. Returns the number of CVEs whose fix was taken up."""
    return len({cve for request in requests.standing(db) for cve in take_up(db, request, changed, earlier)})


def select_again(db: Database, records: Sequence[Record]) -> None:
    """For records that were wrong: results that still hold stay, and work that only the error asked for goes."""
    for request in requests.standing(db):
        take_up(db, request, records)
        if request.kind != "run":
            requests.withdraw_pending(
                db, request.id, [each.cve for each in records if not _selects(request, each, None)]
            )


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
