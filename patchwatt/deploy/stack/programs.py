"""The Airflow and Celery programs that the services become, with Airflow's configuration and its users."""

import json
import os
import socket
import sys
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from patchwatt.base.files import hash_of
from patchwatt.base.settings import StackSettings
from patchwatt.base.stack_folder import StackFolder
from patchwatt.deploy.stack import services
from patchwatt.deploy.stack.services import API_SERVER, DEFAULT_QUEUE, QUEUES, SCHEDULER, SERVERS, WORKERS, Service
from patchwatt.pipeline.database.postgres import CLIENT_OPTIONS

Options = dict[str, object]

IN_AIRFLOW = "patchwatt.deploy.stack.in_airflow"
_HOUR = 3600

_BEHAVIOUR: Options = {
    "core.executor": "CeleryExecutor",
    "core.load_examples": False,
    "core.dags_are_paused_at_creation": False,
    # The pools are the only limit.
    "core.parallelism": 1024,
    "core.max_active_tasks_per_dag": 1024,
    "operators.default_queue": DEFAULT_QUEUE,
    "api.instance_name": "patchwatt",
    # It sends task logs through the store. `remote_logging` is for the handlers of providers, and fails without one.
    "logging.logging_config_class": f"{IN_AIRFLOW}.LOGGING_CONFIG",
    "logging.colored_console_log": False,
    "logging.uvicorn_logging_level": "WARNING",
    "logging.namespace_levels": "http.access=WARNING httpx=WARNING",
}

# Builds load every core for minutes, and a measurement may run for hours.
_PATIENCE: Options = {
    "core.dagbag_import_timeout": 240,
    "dag_processor.dag_file_processor_timeout": 300,
    "dag_processor.health_check_threshold": 120,
    # A new scheduler adopts the tasks of one that crashed after this long.
    "scheduler.scheduler_health_check_threshold": 60,
    "celery.operation_timeout": 30,
    "workers.execution_api_timeout": 30,
    # Together these let a task outlive a five-minute outage of the API server. upkeep.py ends a dead one sooner.
    "workers.max_failed_heartbeats": 20,
    "scheduler.task_instance_heartbeat_timeout": 420,
    "scheduler.task_queued_timeout_check_interval": 15,
    "scheduler.orphaned_tasks_check_interval": 15,
    "celery_broker_transport_options.visibility_timeout": 7 * 24 * _HOUR,
    # A task's stray child would otherwise keep the slot for a minute.
    "workers.socket_cleanup_timeout": 5,
}

_THRIFT: Options = {
    "scheduler.scheduler_idle_sleep_time": 1,
    "scheduler.scheduler_heartbeat_sec": 10,
    "scheduler.pool_metrics_interval": _HOUR,
    "scheduler.ti_metrics_interval": _HOUR,
    "scheduler.dagrun_metrics_interval": _HOUR,
    # DAG files are parsed at every start, and change only with an upgrade.
    "dag_processor.min_file_process_interval": 24 * _HOUR,
    "dag_processor.refresh_interval": _HOUR,
    # Not bundle_refresh_check_interval: it counts from the machine's boot, and nothing is parsed before it is over.
    "dag_processor.print_stats_interval": 0,
    "dag_processor.stale_bundle_cleanup_interval": 0,
    "core.min_serialized_dag_update_interval": 0,
    "celery.sync_parallelism": 1,
    "celery.worker_enable_remote_control": False,
    # A worker often notices that its task has exited only at the next heartbeat, and idles until then.
    "workers.min_heartbeat_interval": 2,
}

PYTHON = (sys.executable, "-P", "-m")
AIRFLOW = (*PYTHON, "airflow")
# Airflow's own wrapper for Celery can neither turn off its heartbeat nor preload modules.
_CELERY = (*PYTHON, "celery", "--app=airflow.providers.celery.executors.celery_executor.app")
_PRELOADED = (
    # Each task is a fork of its worker, and would otherwise import these anew.
    *("airflow.sdk.execution_time.task_runner", "airflow.sdk.execution_time.supervisor", "psycopg"),
    *("airflow.dag_processing.dagbag", "patchwatt.pipeline.queue.tasks", IN_AIRFLOW),
)


def program_for(settings: StackSettings, name: str, bundle: Path) -> Service:
    if name in WORKERS:
        named = as_variables({"celery_broker_transport_options.client_name": worker_name(settings, WORKERS[name])})
        preloaded = (*_PRELOADED, "patchwatt.base.store.s3") if settings.artifacts_url else _PRELOADED
        return Service(name, _worker_command(WORKERS[name], preloaded), worker_environment(settings, bundle) | named)
    if name == SCHEDULER:
        command = (*PYTHON, IN_AIRFLOW, name, "--skip-serve-logs")
        return Service(name, command, server_environment(settings, bundle))
    # Airflow has no TLS here, so an https address means a proxy. Its header makes cookies secure and redirects right.
    flags = ["--proxy-headers"] * (name == API_SERVER and services.public_url(settings).startswith("https:"))
    return Service(name, (*AIRFLOW, name, *flags), server_environment(settings, bundle))


def worker_name(settings: StackSettings, queue: str) -> str:
    """What a worker calls its connections to Redis. So it can be counted without sending heartbeats."""
    return f"{queue}@{hash_of(socket.gethostname(), str(settings.home.resolve()))[:16]}"


def environment_for(settings: StackSettings, program: Service) -> dict[str, str]:
    """Airflow options that patchwatt does not set, such as a team's single sign-on, come from the environment."""
    # Airflow's own asks the DNS, which can be slow and can change during a task.
    defaults = as_variables({"core.hostname_callable": "socket.gethostname"})
    defaults |= {"PYTHONUNBUFFERED": "1", "FORWARDED_ALLOW_IPS": "*"}
    environment = defaults | os.environ | {"PATCHWATT_HOME": str(settings.home.absolute()), **program.environment}
    if program.name in SERVERS and (settings.airflow_database_url or "").endswith(CLIENT_OPTIONS):
        # Airflow's database is the private one, and these are meant for another server.
        environment = {name: value for name, value in environment.items() if not name.startswith("PG")}
    if (bypassed := environment.get("no_proxy") or environment.get("NO_PROXY")) != "*":
        host = urlsplit(settings.airflow_url or "").hostname
        environment["no_proxy"] = environment["NO_PROXY"] = ",".join(filter(None, [bypassed, host]))
    return environment


def become(settings: StackSettings, name: str, bundle: Path) -> NoReturn:
    """Nothing of this process stays to run beside a measurement, or to stand between the program and its signals."""
    program = program_for(settings, name, bundle)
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


def worker_environment(settings: StackSettings, bundle: Path) -> dict[str, str]:
    """A worker knows neither Airflow's database nor its secrets."""
    home, broker = StackFolder(settings.home).airflow_home(), services.broker_url(settings)
    local_bundle = {
        "name": "patchwatt",
        "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle",
        "kwargs": {"path": str(bundle)},
    }
    ours: Options = {
        "api.base_url": services.public_url(settings),
        "core.execution_api_server_url": f"{services.airflow_url(settings)}/execution/",
        "celery.broker_url": f"{broker}/0",
        "celery.result_backend": f"{broker}/1",
        "dag_processor.dag_bundle_config_list": json.dumps([local_bundle]),
        "dag_processor.dag_bundle_storage_path": home / "bundles",
        # Tasks wait in pools, so one that stays queued has lost its message, with Redis or a worker. It is sent again.
        "scheduler.task_queued_timeout": round(3 * settings.lease_seconds),
    }
    return {"AIRFLOW_HOME": str(home), **as_variables(_BEHAVIOUR | _PATIENCE | _THRIFT | ours)}


def server_environment(settings: StackSettings, bundle: Path) -> dict[str, str]:
    host, port = services.listen(settings)
    database_url = services.airflow_database_url(settings).removesuffix(f"?{CLIENT_OPTIONS}")  # asyncpg lacks them
    return worker_environment(settings, bundle) | as_variables(
        {
            "database.sql_alchemy_conn": database_url.replace("postgresql:", "postgresql+psycopg:", 1),
            "api.host": host,
            "api.port": port,
            "api.secret_key": services.derived_secret(settings.secret, "api"),
            "api_auth.jwt_secret": services.derived_secret(settings.secret, "jwt"),
            "core.fernet_key": services.fernet_key(settings.secret),
            **services.login_options(settings),
        }
    )


def as_variables(options: Options) -> dict[str, str]:
    return {f"AIRFLOW__{name.replace('.', '__').upper()}": str(value) for name, value in options.items()}
