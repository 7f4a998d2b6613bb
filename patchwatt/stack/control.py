"""Starting, stopping and inspecting the whole stack."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.locks import file_lock
from patchwatt.processes import child
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings
from patchwatt.stack import api
from patchwatt.stack.api import Access
from patchwatt.stack.daemons import Daemon, stop_daemons
from patchwatt.stack.folder import StackFolder
from patchwatt.stack.local import NO_LOG_SERVER, inherited_environment, local_services
from patchwatt.stack.logs import failure, open_new_log
from patchwatt.stack.postgres import Server
from patchwatt.stack.queues import DEFAULT_QUEUE
from patchwatt.stack.readiness import wait_until_ready
from patchwatt.stack.services import (
    API_SERVER,
    DAG_PROCESSOR,
    KEEPER,
    MIGRATE,
    REDIS,
    SCHEDULER,
    SERVERS,
    WATCHDOG,
    WORKERS,
    Service,
)

_DAEMONS = (REDIS, *SERVERS, *WORKERS, KEEPER, WATCHDOG)
# Tasks report their end to the API server and to Redis, so those go last.
_STOP_ORDER = ((WATCHDOG,), (SCHEDULER, DAG_PROCESSOR, KEEPER, *WORKERS), (API_SERVER, REDIS))


@dataclass(frozen=True)
class StackState:
    access: Access | None
    services: dict[str, bool]
    """Whether each is running."""

    @property
    def is_up(self) -> bool:
        return all(self.services.values())


def up(settings: Settings, progress: Progress = silent, bundle: Path = BUNDLE) -> Access:
    """Start what is not running, and return once the stack can do work."""
    folder = StackFolder(settings.home)
    folder.create()
    with file_lock(folder.path / "control.lock", on_wait=lambda: progress("waiting for another start or stop")):
        daemons = _daemons(folder)
        started = _start_what_is_due(settings, bundle, progress)
        try:
            wait_until_ready(settings, {name: daemons[name] for name in _wanted(settings)}, bundle, progress)
        except InfraError:
            _stop(daemons, started | {WATCHDOG})  # so that the next try starts them afresh
            raise
        access = api.access(settings)
        assert access
        return access


def revive(settings: Settings, bundle: Path) -> None:
    with file_lock(StackFolder(settings.home).path / "control.lock"):
        _start_what_is_due(settings, bundle, silent)


def down(settings: Settings) -> None:
    folder = StackFolder(settings.home)
    if folder.path.exists():
        _stop(_daemons(folder), {WATCHDOG})  # It may hold the lock, while it waits for a server that is away.
        with file_lock(folder.path / "control.lock"):
            _stop(_daemons(folder), set(_DAEMONS))
            Server(settings.home).stop()


def state(settings: Settings) -> StackState:
    folder = StackFolder(settings.home)
    running = {name: folder.path.exists() and Daemon(folder, name).process() is not None for name in _wanted(settings)}
    return StackState(api.access(settings), {"postgres": Server(settings.home).is_running(), **running})


def _daemons(folder: StackFolder) -> dict[str, Daemon]:
    return {name: Daemon(folder, name) for name in _DAEMONS}


def _claim_ports(folder: StackFolder, daemons: dict[str, Daemon]) -> None:
    for name in (REDIS, API_SERVER):
        if daemons[name].process() is None:
            stop_daemons([daemons[name]])  # What is left of it may still hold its port.
            folder.claim_port(name)
            if name == API_SERVER:
                folder.claim_port(NO_LOG_SERVER)


def _stop(daemons: dict[str, Daemon], names: set[str]) -> None:
    for group in _STOP_ORDER:
        stop_daemons(daemons[name] for name in group if name in names)


def _start_what_is_due(settings: Settings, bundle: Path, progress: Progress) -> set[str]:
    folder, postgres, wanted = StackFolder(settings.home), Server(settings.home), _wanted(settings)
    if not postgres.is_running():
        progress("starting PostgreSQL")
        postgres.start()
    daemons = _daemons(folder)
    _claim_ports(folder, daemons)
    services = local_services(settings, bundle)
    due = {name for name in wanted if not daemons[name].runs(services[name])}
    _stop(daemons, due | (daemons.keys() - wanted))
    progress("preparing the databases")
    _set_up(settings, services[MIGRATE])
    for name in filter(due.__contains__, _DAEMONS):
        daemons[name].start(services[name], inherited_environment(settings))
    return due


def _set_up(settings: Settings, service: Service) -> None:
    log, environment = StackFolder(settings.home).log(MIGRATE), inherited_environment(settings)
    with (
        open_new_log(log) as output,
        child(
            service.command, env={**environment, **service.environment}, stdout=output, stderr=subprocess.STDOUT
        ) as run,
    ):
        if run.wait():
            raise failure("The databases and the store could not be prepared", log)


def _wanted(settings: Settings) -> list[str]:
    queues = (DEFAULT_QUEUE, *settings.stack_workers)
    return [name for name in _DAEMONS if name not in WORKERS or WORKERS[name] in queues]
