"""Waiting until a stack that has been started can do work."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path

from patchwatt.errors import InfraError
from patchwatt.progress import Progress
from patchwatt.settings import Settings
from patchwatt.stack import api
from patchwatt.stack.daemons import Daemon
from patchwatt.stack.logs import failure
from patchwatt.stack.services import API_SERVER, DAG_PROCESSOR, KEEPER, REDIS, SCHEDULER, WORKERS

_START_SECONDS = 600
_POLL_SECONDS = 0.5


def wait_until_ready(settings: Settings, daemons: Mapping[str, Daemon], bundle: Path, progress: Progress) -> None:
    checks: dict[str, Callable[[Daemon], bool]] = {
        REDIS: lambda daemon: _has_logged(daemon, b"Ready to accept connections"),
        **dict.fromkeys(filter(daemons.__contains__, WORKERS), lambda daemon: _has_logged(daemon, b" ready.")),
        API_SERVER: lambda daemon: _answers(settings),
        SCHEDULER: lambda daemon: _is_scheduling(settings, daemon),
        DAG_PROCESSOR: lambda daemon: _has_parsed(settings, daemon, bundle),
        KEEPER: lambda daemon: _has_logged(daemon, b"workers: "),
    }
    deadline = time.monotonic() + _START_SECONDS
    for done, (name, is_ready) in enumerate(checks.items()):
        while True:
            _require_running(daemons)
            if is_ready(daemons[name]):
                break
            if time.monotonic() > deadline:
                raise failure(f"{name} was not ready within {_START_SECONDS} s", daemons[name].log)
            progress(f"waiting for {name}", done, len(checks))
            time.sleep(_POLL_SECONDS)


def _require_running(daemons: Mapping[str, Daemon]) -> None:
    for daemon in daemons.values():
        if daemon.process() is None:
            raise failure(f"{daemon.name} stopped while the stack was starting", daemon.log)


def _has_logged(daemon: Daemon, text: bytes) -> bool:
    with daemon.log.open("rb") as log:
        return any(text in line for line in log)


def _answers(settings: Settings) -> bool:
    try:
        return bool(api.get(settings, "monitor/health")["metadatabase"]["status"] == "healthy")
    except InfraError:
        return False


def _is_scheduling(settings: Settings, daemon: Daemon) -> bool:
    health = api.get(settings, "monitor/health")["scheduler"]
    return health["status"] == "healthy" and _is_from(daemon, health["latest_scheduler_heartbeat"])


def _has_parsed(settings: Settings, daemon: Daemon, bundle: Path) -> bool:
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
