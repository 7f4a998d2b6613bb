"""Opens the library for a command, and sees its jobs through."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from patchwatt.cli.output import duration, tell
from patchwatt.cli.progress import Display, showing_progress
from patchwatt.settings import Settings
from patchwatt.stack import api, control
from patchwatt.stages import estimate, worker
from patchwatt.stages.context import Context, open_context
from patchwatt.store import backlog, machines
from patchwatt.store.backlog import Scope, Waiting

POLL_SECONDS = 2


@contextmanager
def session(settings: Settings) -> Iterator[tuple[Context, Display]]:
    with showing_progress() as display, open_context(settings, display) as context:
        yield context, display


def work_here(context: Context, display: Display, scope: Scope) -> None:
    next_estimate, time_left = 0.0, ""

    def announce(job: Waiting) -> None:
        nonlocal next_estimate, time_left
        if time.monotonic() >= next_estimate:
            next_estimate, time_left = time.monotonic() + POLL_SECONDS, _time_left(context, scope)
        display.heading = f"{time_left} {job.name}:"
        display(job.kind)

    worker.drain(context, scope, announce)
    display.heading = ""


def wake_stack(context: Context) -> bool:
    """Tell the stack, if it is up, that there is work."""
    if not control.state(context.settings).is_up:
        return False
    for kind in backlog.unfinished(context.db, backlog.EVERYTHING):
        api.wake(context.settings, kind.asset)
    return True


def see_through(context: Context, display: Display, scope: Scope, *, wait: bool = True) -> None:
    """Have the stack run the jobs. Without a stack, or once it is gone, run them in this process."""
    handed_over = wake_stack(context)
    if not wait:
        if not handed_over:
            tell("The work is queued. It starts with `patchwatt up`.")
        return
    while handed_over and backlog.unfinished(context.db, scope) and control.state(context.settings).is_up:
        display.heading = _time_left(context, scope)
        if running := backlog.running(context.db):
            job = running[0]
            display(f"{job['name']}: {job['activity'] or job['kind']}", job["steps_done"] or 0, job["steps"])
        elif paused := [row["name"] for row in machines.listed(context.db) if row["paused_reason"]]:
            display(f"measuring on {', '.join(paused)} is paused; `patchwatt status` says why")
        else:
            display("waiting for Airflow to start the next job")
        time.sleep(POLL_SECONDS)
    work_here(context, display, scope)


def _time_left(context: Context, scope: Scope) -> str:
    unfinished = backlog.unfinished(context.db, scope)
    return f"[{sum(unfinished.values())} open, about {duration(estimate.time_left(context.db, unfinished))} left]"
