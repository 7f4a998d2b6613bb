"""Airflow's configuration, as environment variables."""

import json
from dataclasses import dataclass
from pathlib import Path

from patchwatt.stack.queues import DEFAULT_QUEUE

ADMIN = "admin"

Options = dict[str, object]

_HOUR = 3600

_BEHAVIOUR: Options = {
    "core.executor": "CeleryExecutor",
    "core.load_examples": False,
    "core.dags_are_paused_at_creation": False,
    "core.simple_auth_manager_users": f"{ADMIN}:admin",
    "operators.default_queue": DEFAULT_QUEUE,
    "api.instance_name": "patchwatt",
    "logging.colored_console_log": False,
    "logging.uvicorn_logging_level": "WARNING",
    "logging.namespace_levels": "http.access=WARNING httpx=WARNING",
}

# Builds load every core for minutes, and a measurement may run for hours.
_PATIENCE: Options = {
    "core.dagbag_import_timeout": 240,
    "dag_processor.dag_file_processor_timeout": 300,
    "dag_processor.health_check_threshold": 120,
    "scheduler.scheduler_health_check_threshold": 120,
    "celery.operation_timeout": 30,
    "workers.execution_api_timeout": 30,
    # Together these let a task outlive a five-minute outage of the API server.
    "workers.max_failed_heartbeats": 20,
    "scheduler.task_instance_heartbeat_timeout": 420,
    # Tasks wait in pools, so a queue holds one only while its worker is away. Three of these fail it.
    "scheduler.task_queued_timeout": _HOUR // 2,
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


@dataclass(frozen=True, repr=False)
class Links:
    """What a worker knows of an installation: neither Airflow's database nor its secrets."""

    airflow_home: Path
    bundle: Path
    api_url: str
    redis_url: str


@dataclass(frozen=True, repr=False)
class Deployment:
    """Where the parts of one installation are, and the secrets that its servers share."""

    links: Links
    api_host: str
    api_port: int
    database_url: str
    jwt_secret: str
    secret_key: str
    fernet_key: str


def worker_environment(links: Links) -> dict[str, str]:
    bundle = {
        "name": "patchwatt",
        "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle",
        "kwargs": {"path": str(links.bundle)},
    }
    places: Options = {
        "api.base_url": links.api_url,
        "celery.broker_url": f"{links.redis_url}/0",
        "celery.result_backend": f"{links.redis_url}/1",
        "dag_processor.dag_bundle_config_list": json.dumps([bundle]),
        "dag_processor.dag_bundle_storage_path": links.airflow_home / "bundles",
    }
    return {"AIRFLOW_HOME": str(links.airflow_home), **as_variables(_BEHAVIOUR | _PATIENCE | _THRIFT | places)}


def server_environment(deployment: Deployment) -> dict[str, str]:
    return worker_environment(deployment.links) | as_variables(
        {
            "database.sql_alchemy_conn": deployment.database_url.replace("postgresql:", "postgresql+psycopg:", 1),
            "api.host": deployment.api_host,
            "api.port": deployment.api_port,
            "api.secret_key": deployment.secret_key,
            "api_auth.jwt_secret": deployment.jwt_secret,
            "core.fernet_key": deployment.fernet_key,
        }
    )


def as_variables(options: Options) -> dict[str, str]:
    return {f"AIRFLOW__{name.replace('.', '__').upper()}": str(value) for name, value in options.items()}
