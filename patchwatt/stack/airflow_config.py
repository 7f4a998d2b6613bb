"""Airflow's configuration, as environment variables."""

import json
from pathlib import Path

from patchwatt.settings import Settings
from patchwatt.stack import addresses, logins
from patchwatt.stack.folder import StackFolder
from patchwatt.stack.postgres import CLIENT_OPTIONS
from patchwatt.stack.queues import DEFAULT_QUEUE
from patchwatt.store import airflow_logs

Options = dict[str, object]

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
    # Together these let a task outlive a five-minute outage of the API server. The keeper notices a dead one sooner.
    "workers.max_failed_heartbeats": 20,
    "scheduler.task_instance_heartbeat_timeout": 420,
    "scheduler.task_queued_timeout_check_interval": 15,
    "scheduler.orphaned_tasks_check_interval": 60,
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


def worker_environment(settings: Settings, bundle: Path) -> dict[str, str]:
    """A worker knows neither Airflow's database nor its secrets."""
    home, broker = StackFolder(settings.home).airflow_home(), addresses.broker_url(settings)
    local_bundle = {
        "name": "patchwatt",
        "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle",
        "kwargs": {"path": str(bundle)},
    }
    ours: Options = {
        "api.base_url": addresses.public_url(settings),
        "core.execution_api_server_url": f"{addresses.airflow_url(settings)}/execution/",
        "celery.broker_url": f"{broker}/0",
        "celery.result_backend": f"{broker}/1",
        "dag_processor.dag_bundle_config_list": json.dumps([local_bundle]),
        "dag_processor.dag_bundle_storage_path": home / "bundles",
        # Tasks wait in pools, so one that stays queued has lost its message, with Redis or a worker. It is sent again.
        "scheduler.task_queued_timeout": round(3 * settings.lease_seconds),
    }
    return {"AIRFLOW_HOME": str(home), **as_variables(_BEHAVIOUR | _PATIENCE | _THRIFT | airflow_logs.OPTIONS | ours)}


def server_environment(settings: Settings, bundle: Path) -> dict[str, str]:
    host, port = addresses.listen(settings)
    database_url = addresses.airflow_database_url(settings).removesuffix(f"?{CLIENT_OPTIONS}")  # asyncpg lacks them
    return worker_environment(settings, bundle) | as_variables(
        {
            "database.sql_alchemy_conn": database_url.replace("postgresql:", "postgresql+psycopg:", 1),
            "api.host": host,
            "api.port": port,
            "api.secret_key": addresses.derived_secret(settings.secret, "api"),
            "api_auth.jwt_secret": addresses.derived_secret(settings.secret, "jwt"),
            "core.fernet_key": addresses.fernet_key(settings.secret),
            **logins.options(settings),
        }
    )


def as_variables(options: Options) -> dict[str, str]:
    return {f"AIRFLOW__{name.replace('.', '__').upper()}": str(value) for name, value in options.items()}
