"""Starting, stopping and inspecting the local stack. As a program, it is the watchdog that restarts what has died."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from patchwatt.base.errors import InfraError, PatchwattError
from patchwatt.base.files import BUNDLE, file_lock
from patchwatt.base.processes import child
from patchwatt.base.progress import Progress, silent
from patchwatt.base.settings import StackSettings, load_settings
from patchwatt.base.stack_folder import StackFolder, failure, open_new_log
from patchwatt.deploy.stack import api, local, services
from patchwatt.deploy.stack.local import (
    NO_LOG_SERVER,
    Access,
    Daemon,
    inherited_environment,
    local_services,
    stop_daemons,
)
from patchwatt.deploy.stack.services import API_SERVER, DAG_PROCESSOR, REDIS, SCHEDULER, UPKEEP, WATCHDOG, WORKERS
from patchwatt.pipeline.database.postgres import Server

_DAEMONS = (REDIS, *services.SERVERS, *WORKERS, UPKEEP, WATCHDOG)
# Tasks report their end to the API server and to Redis, so those go last.
_STOP_ORDER = ((WATCHDOG,), (SCHEDULER, DAG_PROCESSOR, UPKEEP, *WORKERS), (API_SERVER, REDIS))
_LOGGED_WHEN_READY = {REDIS: b"Ready to accept", UPKEEP: b"workers: ", **dict.fromkeys(WORKERS, b" ready.")}
_LOCK = "control.lock"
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
    with file_lock(folder.path / _LOCK, on_wait=lambda: progress("waiting for another start or stop")):
        started = _start_what_is_due(settings, bundle, progress)
        try:
            _wait_until_ready(settings, bundle, progress)
        except InfraError:
            _stop(folder, started | {WATCHDOG})  # so that the next try starts them afresh
            raise
        access = local.access(settings)
        assert access
        return access


def down(settings: StackSettings) -> None:
    folder = StackFolder(settings.home)
    if folder.path.exists():
        _stop(folder, {WATCHDOG})  # It may hold the lock, while it waits for a server that is away.
        with file_lock(folder.path / _LOCK):
            _stop(folder, set(_DAEMONS))
            Server(settings.home).stop()


def state(settings: StackSettings) -> StackState:
    folder = StackFolder(settings.home)
    running = {name: Daemon(folder, name).process() is not None for name in _wanted(settings)}
    return StackState(local.access(settings), {"postgres": Server(settings.home).is_running(), **running})


def _stop(folder: StackFolder, names: set[str]) -> None:
    for group in _STOP_ORDER:
        stop_daemons(Daemon(folder, name) for name in group if name in names)


def _start_what_is_due(settings: StackSettings, bundle: Path, progress: Progress) -> set[str]:
    folder, wanted = StackFolder(settings.home), set(_wanted(settings))
    progress("preparing the databases")
    for name, ports in ((REDIS, [REDIS]), (API_SERVER, [API_SERVER, NO_LOG_SERVER])):
        if Daemon(folder, name).process() is None:
            _stop(folder, {name})  # What is left of it may still hold its port.
            for port in ports:
                folder.claim_port(port)
    defined, inherited = local_services(settings, bundle), inherited_environment(settings)
    due = {name for name in wanted if not Daemon(folder, name).runs(defined[name])}
    _stop(folder, due | (set(_DAEMONS) - wanted))
    set_up, log = defined[services.MIGRATE], folder.log(services.MIGRATE)
    with (
        open_new_log(log) as output,
        child(set_up.command, env={**inherited, **set_up.environment}, stdout=output, stderr=output) as run,
    ):
        if run.wait():
            raise failure("The databases and the store could not be prepared", log)
    for name in filter(due.__contains__, _DAEMONS):
        Daemon(folder, name).start(defined[name], inherited)
    return due


def _wanted(settings: StackSettings) -> list[str]:
    queues = (services.DEFAULT_QUEUE, *settings.stack_workers)
    return [name for name in _DAEMONS if name not in WORKERS or WORKERS[name] in queues]


def _wait_until_ready(settings: StackSettings, bundle: Path, progress: Progress) -> None:
    daemons = [Daemon(StackFolder(settings.home), name) for name in _wanted(settings)]
    deadline = time.monotonic() + _START_SECONDS
    for done, daemon in enumerate(daemons):
        while True:
            if dead := next((each for each in daemons if each.process() is None), None):
                raise failure(f"{dead.name} stopped while the stack was starting", dead.log)
            if _is_ready(settings, daemon, bundle):
                break
            if time.monotonic() > deadline:
                raise failure(f"{daemon.name} was not ready within {_START_SECONDS} s", daemon.log)
            progress(f"waiting for {daemon.name}", done, len(daemons))
            time.sleep(_POLL_SECONDS)


def _is_ready(settings: StackSettings, daemon: Daemon, bundle: Path) -> bool:
    if daemon.name == API_SERVER:
        with suppress(InfraError):
            return bool(api.get(settings, "monitor/health")["metadatabase"]["status"] == "healthy")
        return False
    if daemon.name == SCHEDULER:
        health = api.get(settings, "monitor/health")["scheduler"]
        return health["status"] == "healthy" and _is_from(daemon, health["latest_scheduler_heartbeat"])
    if daemon.name == DAG_PROCESSOR:
        return _has_parsed(settings, daemon, bundle)
    return daemon.name == WATCHDOG or _LOGGED_WHEN_READY[daemon.name] in daemon.log.read_bytes()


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
        running = state(settings).services
        if not running[WATCHDOG]:
            return  # Its home was removed or moved. It would start a new stack there, also after every `down`.
        if dead := [name for name, is_running in running.items() if not is_running]:
            print(time.strftime("%F %T"), "starting again:", *dead)
            try:
                with file_lock(StackFolder(settings.home).path / _LOCK):
                    _start_what_is_due(settings, bundle, silent)
            except (PatchwattError, OSError) as error:
                print(error)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if dead else WATCH_SECONDS


if __name__ == "__main__":
    watch(load_settings().model_copy(update={"stack_workers": tuple(sys.argv[2:])}), Path(sys.argv[1]))
