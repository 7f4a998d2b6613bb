"""What an operator can do with a CVE: the same as `run --no-wait` and `retry --no-wait`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from patchwatt.database import requests
from patchwatt.errors import UsageError
from patchwatt.outcomes import Outcome
from patchwatt.stages.context import Context
from patchwatt.stages.submit import FAILURES, request_cves, requeue_failures


def available(facts: Mapping[str, Any]) -> str | None:
    if "cve" not in facts or facts["cve"]["state"] == "rejected":
        return None
    if facts["outcome"] in FAILURES:
        return "retry"
    # A pending CVE then goes ahead of its backfill, and one that tier 2 dropped gets the exact answer.
    return "queue" if facts["outcome"] in (None, Outcome.PENDING, Outcome.NOT_EXERCISED, Outcome.MEASURED) else None


def queue(context: Context, cve: str) -> None:
    """With the settings. If they name no repository, on the repository and branch of the latest request."""
    settings = context.settings
    if not settings.repository and (earlier := requests.standing(context.db)):
        target = earlier[-1].target
        settings = settings.model_copy(update={"repository": target.repository, "branch": target.branch})
    if not settings.repository:
        raise UsageError(f"Name the kernel clone as `repository` in {settings.file}, then run `patchwatt ingest`.")
    request_cves(replace(context, settings=settings), [cve], may_fetch=False)


def retry(context: Context, cve: str) -> None:
    if not requeue_failures(context, [cve]):
        raise UsageError(f"{cve} has not failed, so there is nothing to retry.")


ACTIONS = {"queue": queue, "retry": retry}
