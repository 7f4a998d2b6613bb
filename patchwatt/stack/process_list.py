"""Finding and ending processes by what they are. A remembered pid may be another process's by now."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from patchwatt.errors import InfraError

Match = Callable[[psutil.Process], bool]

_KILL_SECONDS = 30


def find_processes(matches: Match) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if pid != os.getpid() and matches(process) and is_alive(process):
                found.append(process)
    return found


def end_processes(matches: Match, request: signal.Signals, grace_seconds: float) -> None:
    """Ask once, wait, then kill what is left and whatever it has started since."""
    asked = find_processes(matches)
    if not asked:
        return
    _send(asked, request)
    _wait(asked, grace_seconds)
    while left := [process for process in asked if is_alive(process)] + find_processes(matches):
        _send(left, signal.SIGKILL)
        if not _wait(left, _KILL_SECONDS):
            raise InfraError(f"could not end the processes {sorted({p.pid for p in left if is_alive(p)})}")


def is_alive(process: psutil.Process) -> bool:
    # In a container without an init, nobody collects orphans that have ended.
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _send(processes: list[psutil.Process], request: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(request)  # psutil refuses if the pid has been reused.


def _wait(processes: list[psutil.Process], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
