"""Waiting for a request, and printing how its CVEs ended."""

from collections.abc import Sequence

from patchwatt.cli.options import Format
from patchwatt.cli.output import Rows, print_rows, say
from patchwatt.cli.progress import Display
from patchwatt.cli.session import see_through
from patchwatt.cli.signals import Terminated
from patchwatt.cli.verdict_view import print_verdicts
from patchwatt.database import requests
from patchwatt.database.backlog import Scope
from patchwatt.database.connection import connect
from patchwatt.errors import InfraError
from patchwatt.outcomes import Outcome
from patchwatt.stages.context import Context
from patchwatt.stages.evidence import outcomes_of


def wait_for(context: Context, display: Display, request_ids: Sequence[int], *, wait: bool) -> Rows:
    """One request after another. Ctrl-C pauses them, so that the stack starts no more of their jobs."""
    try:
        for request_id in request_ids if wait else request_ids[:1]:
            see_through(context, display, Scope(request_id=request_id), wait=wait)
    except Terminated:
        raise
    except KeyboardInterrupt:
        with connect(context.database_url) as db:
            for request_id in request_ids:
                requests.set_state(db, request_id, "paused")
        raise
    return [row for request_id in request_ids for row in outcomes_of(context, request_id)]


def print_outcomes(rows: Rows, form: Format) -> None:
    print_rows(rows, ["cve", "outcome", "reason"], form)
    verdicts = {row["comparison"]: row["verdicts"] for row in rows}
    if form is Format.TABLE and any(verdicts.values()):
        say()
        print_verdicts([verdict for group in verdicts.values() for verdict in group], form)
    fail_if_infrastructure_did(rows)


def fail_if_infrastructure_did(rows: Rows) -> None:
    if failed := [row for row in rows if row["outcome"] == Outcome.INFRASTRUCTURE_FAILED]:
        raise InfraError(f"{len(failed)} could not be finished. Mend the cause and run the same command again.")
