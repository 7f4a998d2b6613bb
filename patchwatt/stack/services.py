"""Airflow's services as data. Whatever starts them, here or in containers, runs these commands."""

import socket
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from patchwatt.hashing import hash_of
from patchwatt.stack.airflow_config import Deployment, Links, as_variables, server_environment, worker_environment
from patchwatt.stack.queues import QUEUES, client_name

REDIS = "redis"
API_SERVER = "api-server"
SCHEDULER = "scheduler"
DAG_PROCESSOR = "dag-processor"
POOLS = "pools"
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
        *(worker_service(queue, deployment.links) for queue in QUEUES),
        Service(POOLS, (sys.executable, "-P", "-m", "patchwatt.stack.pools")),
    ]


def worker_service(queue: str, links: Links) -> Service:
    name = client_name(queue, hash_of(socket.gethostname(), str(links.airflow_home))[:16])
    named = as_variables({"celery_broker_transport_options.client_name": name})
    return Service(f"worker-{queue}", _worker_command(queue), worker_environment(links) | named)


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
