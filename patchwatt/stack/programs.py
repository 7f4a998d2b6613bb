"""The Airflow and Celery programs that the services become."""

import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from patchwatt.hashing import hash_of
from patchwatt.settings import Settings
from patchwatt.stack import addresses
from patchwatt.stack.airflow_config import as_variables, server_environment, worker_environment
from patchwatt.stack.folder import StackFolder
from patchwatt.stack.postgres import CLIENT_OPTIONS
from patchwatt.stack.queues import QUEUES, client_name
from patchwatt.stack.services import API_SERVER, SCHEDULER, SERVERS, WORKERS, Service

PYTHON = (sys.executable, "-P", "-m")
AIRFLOW = (*PYTHON, "airflow")
# Airflow's own wrapper for Celery can neither turn off its heartbeat nor preload modules.
_CELERY = (*PYTHON, "celery", "--app=airflow.providers.celery.executors.celery_executor.app")
_PRELOADED = (
    # Each task is a fork of its worker, and would otherwise import these anew.
    *("airflow.sdk.execution_time.task_runner", "airflow.sdk.execution_time.supervisor", "psycopg"),
    *("airflow.dag_processing.dagbag", "patchwatt.stages.tasks", "patchwatt.stack.worker_stop"),
)


def program_for(settings: Settings, name: str, bundle: Path) -> Service:
    if name in WORKERS:
        named = as_variables({"celery_broker_transport_options.client_name": worker_name(settings, WORKERS[name])})
        preloaded = (*_PRELOADED, "patchwatt.store.s3") if settings.artifacts_url else _PRELOADED
        return Service(name, _worker_command(WORKERS[name], preloaded), worker_environment(settings, bundle) | named)
    if name == SCHEDULER:
        command = (*PYTHON, "patchwatt.stack.scheduler", name, "--skip-serve-logs")
        return Service(name, command, server_environment(settings, bundle))
    # Airflow has no TLS here, so an https address means a proxy. Its header makes cookies secure and redirects right.
    flags = ["--proxy-headers"] * (name == API_SERVER and addresses.public_url(settings).startswith("https:"))
    return Service(name, (*AIRFLOW, name, *flags), server_environment(settings, bundle))


def worker_name(settings: Settings, queue: str) -> str:
    return client_name(queue, hash_of(socket.gethostname(), str(settings.home.resolve()))[:16])


def environment_for(settings: Settings, program: Service) -> dict[str, str]:
    """Airflow options that patchwatt does not set, such as a team's single sign-on, come from the environment."""
    # Airflow's own asks the DNS, which can be slow and can change during a task.
    defaults = as_variables({"core.hostname_callable": "socket.gethostname"})
    defaults |= {"PYTHONUNBUFFERED": "1", "FORWARDED_ALLOW_IPS": "*"}
    environment = defaults | os.environ | {"PATCHWATT_HOME": str(settings.home.absolute()), **program.environment}
    if program.name in SERVERS and (settings.airflow_database_url or "").endswith(CLIENT_OPTIONS):
        # Airflow's database is the private one, and these are meant for another server.
        environment = {name: value for name, value in environment.items() if not name.startswith("PG")}
    if (bypassed := environment.get("no_proxy") or environment.get("NO_PROXY")) != "*":
        host = (settings.airflow_url or "").partition("://")[2].partition("/")[0].partition(":")[0]
        environment["no_proxy"] = environment["NO_PROXY"] = ",".join(filter(None, [bypassed, host]))
    return environment


def become(settings: Settings, program: Service) -> NoReturn:
    """Nothing of this process stays to run beside a measurement, or to stand between the program and its signals."""
    os.chdir(StackFolder(settings.home).path)
    os.execve(program.command[0], program.command, environment_for(settings, program))


def _worker_command(queue: str, preloaded: tuple[str, ...]) -> tuple[str, ...]:
    return (
        *_CELERY,
        "worker",
        f"--queues={queue}",
        f"--hostname={queue}@%h",
        f"--concurrency={QUEUES[queue]}",
        f"--include={','.join(preloaded)}",
        "--optimization=fair",
        "--loglevel=INFO",
        # An idle worker shares its machine with measurements.
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
    )
