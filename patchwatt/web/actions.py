"""What an operator can do with a CVE: the same as `run --no-wait` and `retry --no-wait`."""

from dataclasses import replace

from patchwatt.database import requests
from patchwatt.errors import UsageError
from patchwatt.stages.context import Context
from patchwatt.stages.submit import request_cves, requeue_failures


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
