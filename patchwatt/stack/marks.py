"""A number that a process and all its descendants carry, so that they can be found again.

It is kept in the limit on file locks, which children inherit and Linux has not enforced since 2.4.
Nothing else follows a task: tasks leave their process group, tools get a clean environment, and Airflow's own
processes overwrite theirs with a title and make it unreadable.
"""

from collections.abc import Sequence

import psutil

from patchwatt.hashing import hash_of
from patchwatt.processes import find_program

NO_MARK = 0


def mark_for(*names: str) -> int:
    return int(hash_of(*names)[:15], 16)


def marked(mark: int, command: Sequence[str]) -> list[str]:
    return [find_program("prlimit"), f"--locks={mark}:", "--", *command]


def mark_of(process: psutil.Process) -> int:
    soft_limit, _ = process.rlimit(psutil.RLIMIT_LOCKS)
    return int(soft_limit)
