"""Reaching the measuring machine, having it to ourselves, and waiting for it across reboots."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from patchwatt.base.errors import InfraError, PatchwattError
from patchwatt.base.files import LOCK_FILE, TURNSTILE_FILE, machine_lock
from patchwatt.base.host.access import Host, LocalHost
from patchwatt.base.host.ssh import Running, SshHost
from patchwatt.base.host.ssh_connection import Address, Login
from patchwatt.base.progress import Progress
from patchwatt.base.settings import MachineSettings
from patchwatt.measure.machines.installer import nonce_in

REBOOT_SECONDS = 600
"""For a shutdown, the firmware and a boot, unless `boot_timeout` is set."""
_RETRY_SECONDS = 2
_USUAL_LOCK_FOLDER = 'if [ -n "$(find /run/lock/ -maxdepth 0 -perm -002)" ]; then echo /run/lock; else echo /tmp; fi'


def open_host(settings: MachineSettings) -> AbstractContextManager[Host]:
    if not settings.ssh:
        return nullcontext(LocalHost(settings.sysfs))
    known_hosts = (settings.ssh_known_hosts or Path("~/.ssh/known_hosts")).expanduser()
    login = Login(Address.parse(settings.ssh), settings.ssh_key, known_hosts, settings.lease_seconds)
    return closing(SshHost(login, settings.home, settings.sysfs))


def lock_of(host: Host, settings: MachineSettings, progress: Progress) -> AbstractContextManager[None]:
    """Keeps measurements off the machine, here or over SSH."""
    if isinstance(host, SshHost):
        return Claim.of(host, settings, progress).on_its_own_kernel()
    return machine_lock(settings.lock_dir, alone=False, progress=progress)


@dataclass(frozen=True)
class Claim:
    """The locks of a machine over SSH."""

    host: SshHost
    lock_dir: Path | None
    """None for the usual one there."""
    reboot_seconds: float
    progress: Progress

    @classmethod
    def of(cls, host: SshHost, settings: MachineSettings, progress: Progress) -> Self:
        chosen = settings.model_fields_set
        reboot_seconds = settings.boot_timeout if "boot_timeout" in chosen else REBOOT_SECONDS
        return cls(host, settings.lock_dir if "lock_dir" in chosen else None, reboot_seconds, progress)

    @contextmanager
    def on_its_own_kernel(self) -> Iterator[None]:
        """Whoever boots the machine into another kernel lets go of its lock in between."""
        while True:
            with ExitStack() as held:
                with suppress(_RebootedMeanwhileError):
                    held.enter_context(self.on_any_kernel())
                if self.host.is_connected and not nonce_in(self.host.running.command_line):
                    yield
                    return
            self.progress(f"waiting for {self.host.name} to return to its own kernel")
            if not self.await_boot(lambda running: not nonce_in(running.command_line)):
                raise InfraError(f"{self.host.name} has not come back on its own kernel after another job.")

    def on_any_kernel(self) -> AbstractContextManager[None]:
        """The lock of `patchwatt.base.files`, which builds and workers on that machine take too."""
        if self.lock_dir:
            self.host.run(["mkdir", "-p", str(self.lock_dir)])
        folder = self.lock_dir or self.host.run(["sh", "-c", _USUAL_LOCK_FOLDER]).output.strip()
        return self.on_files(f"{folder}/{LOCK_FILE}", f"{folder}/{TURNSTILE_FILE}")

    @contextmanager
    def on_files(self, *files: str) -> Iterator[None]:
        with self.host.spawn([self.host.tether, "lock", *files]) as process:
            answer = process.stdout.readline()
            while answer == b"waiting\n":
                self.progress(f"waiting for {self.host.name}, which another job is using")
                try:
                    answer = process.stdout.readline()
                except InfraError as error:
                    raise _RebootedMeanwhileError(*error.args) from None
            if answer != b"held\n":
                complaint = process.stderr.read(2000).decode(errors="replace").strip()
                raise InfraError(f"Cannot lock {self.host.name}: {complaint or 'it is shutting down'}")
            yield

    def await_boot(self, is_awaited: Callable[[Running], bool]) -> bool:
        """Reconnects until the machine runs what is awaited. A connection that lives is kept, with its locks."""
        deadline = time.monotonic() + self.reboot_seconds
        while (remaining := deadline - time.monotonic()) > 0:
            with suppress(PatchwattError):
                if not self.host.answers(remaining):
                    self.host.reconnect(deadline - time.monotonic())
                if is_awaited(self.host.running):
                    return True
            time.sleep(_RETRY_SECONDS)
        return False


class _RebootedMeanwhileError(InfraError):
    """The connection ended while we waited for the lock."""
