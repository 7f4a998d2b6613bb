"""Locks between processes. The kernel releases them when their holder dies."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from patchwatt.base.progress import Progress, silent

LOCK_FILE = "patchwatt-machine.lock"
TURNSTILE_FILE = "patchwatt-turnstile.lock"


@contextmanager
def file_lock(path: Path, *, shared: bool = False, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    descriptor = open_for_locking(path)
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def machine_lock(folder: Path, *, alone: bool, progress: Progress = silent) -> Iterator[None]:
    """Builds share the machine; a measurement has it `alone`. Not re-entrant."""

    def announce() -> None:
        progress("waiting for the machine, which another job is using")

    with ExitStack() as held:
        # Whoever waits holds the turnstile, so a stream of builds cannot starve a measurement.
        with file_lock(folder / TURNSTILE_FILE, on_wait=announce):
            held.enter_context(file_lock(folder / LOCK_FILE, shared=not alone, on_wait=announce))
        yield


def is_measuring(folder: Path) -> bool:
    """Whether a measurement has the machine now."""
    descriptor = open_for_locking(folder / LOCK_FILE)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def open_for_locking(path: Path) -> int:
    # In a sticky folder, O_CREAT on another user's file is refused, but reading it is enough to lock it.
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
