"""Finding and ending processes by what they are. A remembered pid may be another process's by now.

A mark is a number that a process and all its descendants carry. It is kept in the limit on file locks, which children
inherit and Linux has not enforced since 2.4. Nothing else follows a task: tasks leave their process group, tools get a
clean environment, and Airflow's own processes overwrite theirs with a title and make it unreadable.
"""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from patchwatt.base.errors import InfraError
from patchwatt.base.hashing import hash_of
from patchwatt.base.processes import find_program

Match = Callable[[psutil.Process], bool]

NO_MARK = 0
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


def mark_for(*names: str) -> int:
    return int(hash_of(*names)[:15], 16)


def marked(mark: int, command: Sequence[str]) -> list[str]:
    return [find_program("prlimit"), f"--locks={mark}:", "--", *command]


def mark_of(process: psutil.Process) -> int:
    soft_limit, _ = process.rlimit(psutil.RLIMIT_LOCKS)
    return int(soft_limit)
