"""Making this machine a worker of a stack that runs elsewhere."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from patchwatt.bundle import BUNDLE
from patchwatt.errors import UsageError
from patchwatt.host.cores import choose_cores
from patchwatt.host.local import LocalHost
from patchwatt.settings import Settings
from patchwatt.stack import api
from patchwatt.stack.airflow_config import Links, as_variables
from patchwatt.stack.broker import client_names
from patchwatt.stack.folder import StackFolder
from patchwatt.stack.invitation import require_shared_artifacts
from patchwatt.stack.local import airflow_home, inherited_environment
from patchwatt.stack.services import Service, worker_service
from patchwatt.store.database import connect

_ASK = "`patchwatt worker --invite` on the stack's machine prints"


def join(settings: Settings, queue: str, bundle: Path = BUNDLE) -> NoReturn:
    """This process becomes the Celery worker, so nothing else stays to run beside a measurement."""
    api_url, broker_url, database_url = _addresses(settings)
    cpus = worker_cpus(settings, queue)
    client_names(broker_url)
    require_shared_artifacts(settings, broker_url)
    api.send("GET", f"{api_url}/api/v2/version")
    connect(database_url).close()
    if cpus:
        os.sched_setaffinity(0, cpus)
    service = joined_worker(settings, queue, api_url, broker_url, bundle)
    os.chdir(StackFolder(settings.home).path)
    environment = {**inherited_environment(settings, service.name), **service.environment}
    os.execve(service.command[0], service.command, environment)


def joined_worker(settings: Settings, queue: str, api_url: str, broker_url: str, bundle: Path = BUNDLE) -> Service:
    folder = StackFolder(settings.home)
    folder.create()
    service = worker_service(queue, Links(airflow_home(folder), bundle, api_url, broker_url))
    # Its tasks carry its own name, so that a restart of the stack's workers does not give them up.
    named = as_variables({"core.hostname_callable": "socket.gethostname"})
    return replace(service, environment={**service.environment, **named})


def worker_cpus(settings: Settings, queue: str) -> frozenset[int]:
    """Empty if any will do."""
    measures_here = queue == "measure" and not settings.ssh
    return choose_cores(LocalHost(settings.sysfs), settings).others if measures_here else frozenset()


def _addresses(settings: Settings) -> tuple[str, str, str]:
    if not (settings.airflow_url and settings.broker_url and settings.database_url):
        missing = ", ".join(key for key in ("airflow_url", "broker_url", "database_url") if not getattr(settings, key))
        raise UsageError(f"Not set: {missing}. {_ASK} the lines for {settings.file}.")
    return (
        _server("airflow_url", settings.airflow_url, "http"),
        _server("broker_url", settings.broker_url, "redis"),
        settings.database_url,
    )


def _server(key: str, url: str, scheme: str) -> str:
    """The message leaves the URL out, because of its password."""
    try:
        place = urlsplit(url.rstrip("/"))
        is_sound = place.scheme in (scheme, f"{scheme}s") and place.hostname and place.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or place.query or (scheme == "redis" and place.path):
        raise UsageError(f"{key} must be {scheme}://HOST:PORT, with any password before the host. {_ASK} it.")
    return place.geturl()
