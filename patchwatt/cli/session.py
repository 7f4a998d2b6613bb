"""Opens the library for a command, and sees its jobs through."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from patchwatt.cli.output import duration, tell
from patchwatt.cli.progress import Display, showing_progress
from patchwatt.database import backlog, control_plane, machines
from patchwatt.database.backlog import Scope, Waiting
from patchwatt.kinds import Kind
from patchwatt.settings import Settings
from patchwatt.stack import control
from patchwatt.stages import estimate, worker
from patchwatt.stages.context import Context, open_context
from patchwatt.stages.fitness import require_folders

POLL_SECONDS = 2


@contextmanager
def session(settings: Settings) -> Iterator[tuple[Context, Display]]:
    with showing_progress() as display, open_context(settings, display) as context:
        yield context, display


def work_here(context: Context, display: Display, scope: Scope, kinds: Collection[Kind] = tuple(Kind)) -> None:
    next_estimate, time_left = 0.0, ""

    def announce(job: Waiting) -> None:
        nonlocal next_estimate, time_left
        if time.monotonic() >= next_estimate:
            next_estimate, time_left = time.monotonic() + POLL_SECONDS, _time_left(context, scope)
        display.heading = f"{time_left} {job.name}:"
        display(job.kind)

    worker.drain(context, scope, announce, kinds)
    display.heading = ""


def is_served(context: Context) -> bool:
    """Whether workers will take the jobs. A team's machine never does them itself, even in an outage."""
    settings = context.settings
    return bool(settings.broker_url or control_plane.workers(context.db) or control.state(settings).is_up)


def see_through(context: Context, display: Display, scope: Scope, *, wait: bool = True) -> None:
    """Have the stack run the jobs. Without a stack, or once it is gone, run them in this process."""
    if not wait:
        if not is_served(context):
            tell("The work is queued. It starts with `patchwatt up`.")
        return
    while backlog.unfinished(context.db, scope) and is_served(context):
        if not context.settings.broker_url:  # The workers are then here, and would only sit out.
            require_folders(context.settings)
        display.heading = _time_left(context, scope)
        if running := backlog.running(context.db):
            job = running[0]
            display(f"{job['name']}: {job['activity'] or job['kind']}", job["steps_done"] or 0, job["steps"])
        elif paused := [row["name"] for row in machines.listed(context.db) if row["paused_reason"]]:
            display(f"measuring on {', '.join(paused)} is paused; `patchwatt status` says why")
        else:
            display("waiting for Airflow to start the next job")
        time.sleep(POLL_SECONDS)
    display.heading = ""
    if backlog.unfinished(context.db, scope):
        work_here(context, display, scope)


def _time_left(context: Context, scope: Scope) -> str:
    unfinished = backlog.unfinished(context.db, scope)
    return f"[{sum(unfinished.values())} open, about {duration(estimate.time_left(context.db, unfinished))} left]"
