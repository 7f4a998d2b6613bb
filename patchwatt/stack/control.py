"""Starting, stopping and inspecting the whole stack."""

from dataclasses import dataclass
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.locks import file_lock
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings
from patchwatt.stack import airflow_database, api, pools
from patchwatt.stack.api import Access
from patchwatt.stack.daemons import Daemon, stop_daemons
from patchwatt.stack.folder import StackFolder
from patchwatt.stack.invitation import sign_artifacts
from patchwatt.stack.local import NO_LOG_SERVER, inherited_environment, local_services
from patchwatt.stack.postgres import Server
from patchwatt.stack.queues import DEFAULT_QUEUE
from patchwatt.stack.readiness import wait_until_ready
from patchwatt.stack.services import API_SERVER, DAG_PROCESSOR, POOLS, REDIS, SCHEDULER, SERVERS, WORKERS, Service

_DAEMONS = (REDIS, *SERVERS, *WORKERS, POOLS)
# Tasks report their end to the API server and to Redis, so those go last.
_STOP_ORDER = ((SCHEDULER, DAG_PROCESSOR, POOLS, *WORKERS), (API_SERVER, REDIS))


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
        postgres = Server(settings.home)
        if not postgres.is_running():
            progress("starting PostgreSQL")
            postgres.start()
        daemons = _daemons(folder)
        _claim_ports(folder, daemons)
        wanted = _wanted(settings)
        _stop(daemons, daemons.keys() - wanted)
        services = {name: service for name, service in local_services(settings, bundle).items() if name in wanted}
        due = _due(daemons, services)
        if due:
            _stop(daemons, due)
            _start(settings, daemons, {name: services[name] for name in due}, progress)
        try:
            wait_until_ready(settings, {name: daemons[name] for name in wanted}, bundle, progress)
        except InfraError:
            _stop(daemons, due)  # so that the next try starts them afresh
            raise
        pools.adjust(settings)
        sign_artifacts(settings)
        access = api.access(settings)
        assert access
        return access


def down(settings: Settings) -> None:
    folder = StackFolder(settings.home)
    if folder.path.exists():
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


def _due(daemons: dict[str, Daemon], services: dict[str, Service]) -> set[str]:
    due = {name for name, service in services.items() if not daemons[name].runs(service)}
    # A scheduler does not send a task again that it remembers having sent to the old Redis.
    return due | {SCHEDULER} if REDIS in due else due


def _stop(daemons: dict[str, Daemon], names: set[str]) -> None:
    for group in _STOP_ORDER:
        stop_daemons(daemons[name] for name in group if name in names)


def _start(settings: Settings, daemons: dict[str, Daemon], services: dict[str, Service], progress: Progress) -> None:
    url = Server(settings.home).url("airflow")
    if server := next((services[name] for name in SERVERS if name in services), None):
        environment = {**inherited_environment(settings, server.name), **server.environment}
        airflow_database.migrate(url, environment, StackFolder(settings.home).log("migrate"), progress)
    airflow_database.give_up_running_tasks(url, [queue for name, queue in WORKERS.items() if name in services])
    if SCHEDULER in services:
        airflow_database.give_up_old_schedulers(url)
    if REDIS in services:
        airflow_database.send_queued_tasks_again(url)
    for name in _DAEMONS:
        if name in services:
            daemons[name].start(services[name], inherited_environment(settings, name))


def _wanted(settings: Settings) -> list[str]:
    queues = (DEFAULT_QUEUE, *settings.stack_workers)
    return [name for name in _DAEMONS if name not in WORKERS or WORKERS[name] in queues]
