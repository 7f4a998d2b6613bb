"""What a command runs in: the opened library, progress on standard error, and being told to stop."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, NoReturn

from patchwatt.cli.output import tell
from patchwatt.formats import duration, printable

if TYPE_CHECKING:
    from rich.live import Live
    from rich.spinner import Spinner

    from patchwatt.settings import Settings
    from patchwatt.stages.context import Context

SECONDS_BETWEEN_LOG_LINES = 15
SECONDS_TO_KNOW_THE_PACE = 3


@contextmanager
def session(settings: Settings | None = None, **overrides: object) -> Iterator[tuple[Context, Display]]:
    """With these settings, or else with the user's and the `overrides`."""
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context

    settings = settings or load_settings(**overrides)
    with showing_progress() as display, open_context(settings, display) as context:
        yield context, display


class Display:
    """A `Progress`: one line that rewrites itself on a terminal, and a line now and then in a log.

    `heading` says where the whole command stands, and each call where the present step does.
    """

    def __init__(self, spinner: Spinner | None, live: Live | None = None) -> None:
        self.heading = ""
        self._spinner, self._live = spinner, live
        self._step: tuple[str, float, int] = ("", 0.0, 0)
        self._done = 0
        self._next_line = time.monotonic() + 1

    def __call__(self, activity: str, done: int = 0, total: int | None = None) -> None:
        from rich.text import Text

        now = time.monotonic()
        if activity != self._step[0] or done < self._done:
            self._step = (activity, now, done)
        self._done = done
        _, since, done_before = self._step
        if total:
            activity += f", {done} of {total}"
            if done_before + total / 50 < done < total and now - since > SECONDS_TO_KNOW_THE_PACE:
                activity += f", {duration((total - done) * (now - since) / (done - done_before))} to go"
        line = printable(f"{self.heading} {activity}".strip())
        if self._spinner:
            self._spinner.update(text=Text(line))
        elif now >= self._next_line:
            self._next_line = now + SECONDS_BETWEEN_LOG_LINES
            tell(line)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For printing, which would else begin in the middle of the line."""
        if self._live:
            self._live.stop()
        yield
        if self._live:
            self._live.start()


@contextmanager
def showing_progress() -> Iterator[Display]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    spinner = Spinner("dots") if sys.stderr.isatty() else None
    # Redrawn seldom, since this process may be measuring.
    live = Live(spinner, console=Console(stderr=True), transient=True, refresh_per_second=2, redirect_stdout=False)
    with live if spinner else nullcontext():
        yield Display(spinner, live if spinner else None)


class Terminated(KeyboardInterrupt):
    """The terminal closed or the process was ended, which does not mean that the user wants the work paused."""


def stop_on_signals() -> None:
    """Being told to stop is like Ctrl-C: children end and jobs are given back."""

    def stop(*_: object) -> NoReturn:
        raise Terminated

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
