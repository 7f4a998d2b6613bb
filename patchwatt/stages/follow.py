"""One round of following the feeds, as `ingest` and the scheduled DAG both do it."""

import logging
from collections.abc import Sequence

from patchwatt.database import cves, requests
from patchwatt.database.connection import advisory_lock
from patchwatt.errors import PatchwattError
from patchwatt.feeds.fix import fix_on
from patchwatt.locks import machine_lock
from patchwatt.stages.context import Context
from patchwatt.stages.feeds import Report, ingest_feeds, raise_failures, sources_of
from patchwatt.stages.request_rules import take_up
from patchwatt.stages.submit import look_for_missing_commits, target_from

log = logging.getLogger(__name__)


def follow(context: Context, named: Sequence[str] = (), *, accept_shrunk: bool = False) -> list[Report]:
    """Read the feeds and queue what the settings say to follow. Failures are in the reports."""
    failures = []
    try:
        if context.settings.repository:
            _follow_the_settings(context)
    except PatchwattError as error:
        failures.append(Report("the settings", error=error))  # the feeds are still worth reading
    reports = [*failures, *ingest_feeds(context, sources_of(context.settings, named), accept_shrunk=accept_shrunk)]
    for repository in {request.target.repository for request in requests.standing(context.db)}:
        try:
            look_for_missing_commits(context, repository)
        except PatchwattError as error:
            log.warning("Missing commits were not looked for again: %s", error)
    return reports


def catch_up(context: Context) -> None:
    """The scheduled round. Nothing is downloaded until the settings name a feed or a repository."""
    if not (context.settings.feeds or context.settings.repository):
        log.info("The settings name no feeds and no repository, so there is nothing to follow.")
        return
    with machine_lock(context.settings.lock_dir, alone=False, progress=context.progress):
        reports = follow(context)
    for report in reports:
        log.info("%s: %d new, %d changed, %d followed", report.source, report.new, report.changed, report.followed)
        for problem in report.problems:
            log.warning("%s", problem)
    raise_failures(reports)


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
