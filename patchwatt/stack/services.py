"""Airflow's services as data. Whatever starts them, here or in containers, runs these commands."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from patchwatt.stack.airflow_config import Deployment, server_environment, worker_environment
from patchwatt.stack.queues import QUEUES

REDIS = "redis"
API_SERVER = "api-server"
SCHEDULER = "scheduler"
DAG_PROCESSOR = "dag-processor"
SERVERS = (API_SERVER, SCHEDULER, DAG_PROCESSOR)
WORKERS = {f"worker-{queue}": queue for queue in QUEUES}

AIRFLOW = (sys.executable, "-P", "-m", "airflow")
# Airflow's own wrapper for Celery can neither turn off its heartbeat nor preload modules.
_CELERY = (sys.executable, "-P", "-m", "celery", "--app=airflow.providers.celery.executors.celery_executor.app")
# Each task is a fork of its worker, and would otherwise import these anew.
_PRELOADED = ("airflow.sdk.execution_time.task_runner", "airflow.sdk.execution_time.supervisor", "psycopg")


@dataclass(frozen=True)
class Service:
    name: str
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


def airflow_services(deployment: Deployment) -> list[Service]:
    server = server_environment(deployment)
    return [
        Service(API_SERVER, (*AIRFLOW, "api-server"), server),
        Service(SCHEDULER, (*AIRFLOW, "scheduler", "--skip-serve-logs"), server),
        Service(DAG_PROCESSOR, (*AIRFLOW, "dag-processor"), server),
        *(Service(name, _worker_command(queue), worker_environment(deployment)) for name, queue in WORKERS.items()),
    ]


def _worker_command(queue: str) -> tuple[str, ...]:
    return (
        *_CELERY,
        "worker",
        f"--queues={queue}",
        f"--hostname={queue}@%h",
        f"--concurrency={QUEUES[queue]}",
        f"--include={','.join(_PRELOADED)}",
        "--optimization=fair",
        "--loglevel=INFO",
        # An idle worker shares its machine with measurements.
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
    )
