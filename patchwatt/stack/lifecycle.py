"""Starting, stopping and inspecting the local stack. As a program, it is the watchdog that restarts what has died."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.database.postgres import Server
from patchwatt.errors import InfraError, PatchwattError
from patchwatt.locks import file_lock
from patchwatt.processes import child
from patchwatt.progress import Progress, silent
from patchwatt.settings import StackSettings, load_settings
from patchwatt.stack import api, local
from patchwatt.stack.daemons import Daemon, stop_daemons
from patchwatt.stack.local import NO_LOG_SERVER, Access, inherited_environment, local_services
from patchwatt.stack.services import (
    API_SERVER,
    DAG_PROCESSOR,
    DEFAULT_QUEUE,
    MIGRATE,
    REDIS,
    SCHEDULER,
    SERVERS,
    UPKEEP,
    WATCHDOG,
    WORKERS,
    Service,
)
from patchwatt.stack_folder import StackFolder, failure, open_new_log

_DAEMONS = (REDIS, *SERVERS, *WORKERS, UPKEEP, WATCHDOG)
# Tasks report their end to the API server and to Redis, so those go last.
_STOP_ORDER = ((WATCHDOG,), (SCHEDULER, DAG_PROCESSOR, UPKEEP, *WORKERS), (API_SERVER, REDIS))
_START_SECONDS = 600
_POLL_SECONDS = 0.5
WATCH_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 300


@dataclass(frozen=True)
class StackState:
    access: Access | None
    services: dict[str, bool]
    """Whether each is running."""

    @property
    def is_up(self) -> bool:
        return all(self.services.values())


def up(settings: StackSettings, progress: Progress = silent, bundle: Path = BUNDLE) -> Access:
    """Start what is not running, and return once the stack can do work."""
    folder = StackFolder(settings.home)
    folder.create()
    with file_lock(folder.path / "control.lock", on_wait=lambda: progress("waiting for another start or stop")):
        daemons = _daemons(folder)
        started = _start_what_is_due(settings, bundle, progress)
        try:
            _wait_until_ready(settings, {name: daemons[name] for name in _wanted(settings)}, bundle, progress)
        except InfraError:
            _stop(daemons, started | {WATCHDOG})  # so that the next try starts them afresh
            raise
        access = local.access(settings)
        assert access
        return access


def down(settings: StackSettings) -> None:
    folder = StackFolder(settings.home)
    if folder.path.exists():
        _stop(_daemons(folder), {WATCHDOG})  # It may hold the lock, while it waits for a server that is away.
        with file_lock(folder.path / "control.lock"):
            _stop(_daemons(folder), set(_DAEMONS))
            Server(settings.home).stop()


def state(settings: StackSettings) -> StackState:
    folder = StackFolder(settings.home)
    running = {name: Daemon(folder, name).process() is not None for name in _wanted(settings)}
    return StackState(local.access(settings), {"postgres": Server(settings.home).is_running(), **running})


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


def _start_what_is_due(settings: StackSettings, bundle: Path, progress: Progress) -> set[str]:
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


def _set_up(settings: StackSettings, service: Service) -> None:
    log, environment = StackFolder(settings.home).log(MIGRATE), inherited_environment(settings)
    with (
        open_new_log(log) as output,
        child(
            service.command, env={**environment, **service.environment}, stdout=output, stderr=subprocess.STDOUT
        ) as run,
    ):
        if run.wait():
            raise failure("The databases and the store could not be prepared", log)


def _wanted(settings: StackSettings) -> list[str]:
    queues = (DEFAULT_QUEUE, *settings.stack_workers)
    return [name for name in _DAEMONS if name not in WORKERS or WORKERS[name] in queues]


def _wait_until_ready(settings: StackSettings, daemons: Mapping[str, Daemon], bundle: Path, progress: Progress) -> None:
    checks: dict[str, Callable[[Daemon], bool]] = {
        REDIS: lambda daemon: _has_logged(daemon, b"Ready to accept connections"),
        **dict.fromkeys(filter(daemons.__contains__, WORKERS), lambda daemon: _has_logged(daemon, b" ready.")),
        API_SERVER: lambda daemon: _answers(settings),
        SCHEDULER: lambda daemon: _is_scheduling(settings, daemon),
        DAG_PROCESSOR: lambda daemon: _has_parsed(settings, daemon, bundle),
        UPKEEP: lambda daemon: _has_logged(daemon, b"workers: "),
    }
    deadline = time.monotonic() + _START_SECONDS
    for done, (name, is_ready) in enumerate(checks.items()):
        while True:
            for daemon in daemons.values():
                if daemon.process() is None:
                    raise failure(f"{daemon.name} stopped while the stack was starting", daemon.log)
            if is_ready(daemons[name]):
                break
            if time.monotonic() > deadline:
                raise failure(f"{name} was not ready within {_START_SECONDS} s", daemons[name].log)
            progress(f"waiting for {name}", done, len(checks))
            time.sleep(_POLL_SECONDS)


def _has_logged(daemon: Daemon, text: bytes) -> bool:
    with daemon.log.open("rb") as log:
        return any(text in line for line in log)


def _answers(settings: StackSettings) -> bool:
    try:
        return bool(api.get(settings, "monitor/health")["metadatabase"]["status"] == "healthy")
    except InfraError:
        return False


def _is_scheduling(settings: StackSettings, daemon: Daemon) -> bool:
    health = api.get(settings, "monitor/health")["scheduler"]
    return health["status"] == "healthy" and _is_from(daemon, health["latest_scheduler_heartbeat"])


def _has_parsed(settings: StackSettings, daemon: Daemon, bundle: Path) -> bool:
    for error in api.get(settings, "importErrors")["import_errors"]:
        if _is_from(daemon, error["timestamp"]):
            last_lines = "\n".join(error["stack_trace"].strip().splitlines()[-6:])
            raise InfraError(f"Airflow could not load {bundle / error['filename']}:\n{last_lines}")
    dags = api.get(settings, "dags", limit=100)["dags"]
    parsed = {bundle / dag["relative_fileloc"] for dag in dags if _is_from(daemon, dag["last_parsed_time"])}
    return parsed.issuperset(bundle.glob("dags/[!_]*.py"))


def _is_from(daemon: Daemon, timestamp: str | None) -> bool:
    """The database also holds what the service did before it was last started."""
    return timestamp is not None and datetime.fromisoformat(timestamp) >= daemon.started_at


def watch(settings: StackSettings, bundle: Path) -> None:
    pause = WATCH_SECONDS
    while True:
        time.sleep(pause)
        services = state(settings).services
        if not services[WATCHDOG]:
            return  # Its home was removed or moved. It would start a new stack there, also after every `down`.
        if dead := [name for name, is_running in services.items() if not is_running]:
            print(time.strftime("%F %T"), "starting again:", *dead)
            try:
                with file_lock(StackFolder(settings.home).path / "control.lock"):
                    _start_what_is_due(settings, bundle, silent)
            except (PatchwattError, OSError) as error:
                print(error)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if dead else WATCH_SECONDS


if __name__ == "__main__":
    watch(load_settings().model_copy(update={"stack_workers": tuple(sys.argv[2:])}), Path(sys.argv[1]))
