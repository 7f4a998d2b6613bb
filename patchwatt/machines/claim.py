"""Having a machine over SSH to ourselves, and waiting for it across reboots."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from patchwatt.errors import InfraError, PatchwattError
from patchwatt.host.access import Host
from patchwatt.host.ssh import Running, SshHost
from patchwatt.locks import LOCK_FILE, TURNSTILE_FILE, machine_lock
from patchwatt.machines.installer import nonce_in, reboot_limit
from patchwatt.progress import Progress
from patchwatt.settings import Settings

_RETRY_SECONDS = 2
_USUAL_LOCK_FOLDER = 'if [ -n "$(find /run/lock/ -maxdepth 0 -perm -002)" ]; then echo /run/lock; else echo /tmp; fi'


def lock_of(host: Host, settings: Settings, progress: Progress) -> AbstractContextManager[None]:
    """Keeps measurements off the machine, here or over SSH."""
    if isinstance(host, SshHost):
        return claimed(host, settings, progress)
    return machine_lock(settings.lock_dir, alone=False, progress=progress)


@contextmanager
def claimed(host: SshHost, settings: Settings, progress: Progress) -> Iterator[None]:
    """The machine's lock, while it runs its own kernel. Whoever boots it into another lets go in between."""
    while True:
        with ExitStack() as held:
            with suppress(_RebootedMeanwhileError):
                held.enter_context(machine_locked(host, settings, progress))
            if host.is_connected and not nonce_in(host.running.command_line):
                yield
                return
        progress(f"waiting for {host.name} to return to its own kernel")
        if not await_boot(host, lambda running: not nonce_in(running.command_line), reboot_limit(settings)):
            raise InfraError(f"{host.name} has not come back on its own kernel after another job.")


@contextmanager
def machine_locked(host: SshHost, settings: Settings, progress: Progress) -> Iterator[None]:
    """The lock of `patchwatt.locks`, which builds and workers on that machine take too."""
    if "lock_dir" in settings.model_fields_set:
        folder = str(settings.lock_dir)
        host.run(["mkdir", "-p", folder])
    else:
        folder = host.run(["sh", "-c", _USUAL_LOCK_FOLDER]).output.strip()
    with locked(host, progress, f"{folder}/{LOCK_FILE}", f"{folder}/{TURNSTILE_FILE}"):
        yield


@contextmanager
def locked(host: SshHost, progress: Progress, *files: str) -> Iterator[None]:
    with host.spawn([host.tether, "lock", *files]) as process:
        answer = process.stdout.readline()
        while answer == b"waiting\n":
            progress(f"waiting for {host.name}, which another job is using")
            try:
                answer = process.stdout.readline()
            except InfraError as error:
                raise _RebootedMeanwhileError(*error.args) from None
        if answer != b"held\n":
            complaint = process.stderr.read(2000).decode(errors="replace").strip()
            raise InfraError(f"Cannot lock {host.name}: {complaint or 'it is shutting down'}")
        yield


def await_boot(host: SshHost, is_awaited: Callable[[Running], bool], seconds: float) -> bool:
    """Reconnects until the machine runs what is awaited. A connection that lives is kept, and with it its locks."""
    deadline = time.monotonic() + seconds
    while (remaining := deadline - time.monotonic()) > 0:
        with suppress(PatchwattError):
            if not host.answers(remaining):
                host.reconnect(deadline - time.monotonic())
            if is_awaited(host.running):
                return True
        time.sleep(_RETRY_SECONDS)
    return False


class _RebootedMeanwhileError(InfraError):
    """The connection ended while we waited for the lock."""
