"""Opens the library for a task, and turns its errors into Airflow's."""

import logging
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowFailException

from patchwatt.base.errors import UsageError
from patchwatt.base.formats import one_line
from patchwatt.base.settings import load_settings
from patchwatt.deploy.stack.joining import retire_if_outdated
from patchwatt.pipeline.context import Context, open_context
from patchwatt.pipeline.database import listing

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10


class ProgressLog:
    def __init__(self) -> None:
        self._due = 0.0

    def __call__(self, activity: str, done: int = 0, total: int | None = None) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + SECONDS_BETWEEN_LINES
            log.info("%s%s", one_line(activity), f" ({done} of {total})" if total else "")


@contextmanager
def task_context() -> Iterator[Context]:
    # Airflow's own handler lets the task run on until it is killed, with its children running and its job leased.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        settings = load_settings()
        retire_if_outdated(settings)
        with open_context(settings, ProgressLog()) as context:
            yield context
            listing.catch_up(context.db)  # or the next page of the dashboard would have to
    except UsageError as error:
        raise AirflowFailException(str(error)) from error  # another try would not help
