"""Being told to stop is like Ctrl-C: children end and jobs are given back."""

import signal
from typing import NoReturn


class Terminated(KeyboardInterrupt):
    """The terminal closed or the process was ended, which does not mean that the user wants the work paused."""


def stop_on_signals() -> None:
    def stop(*_: object) -> NoReturn:
        raise Terminated

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
