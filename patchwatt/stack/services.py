"""The services and queues. The local stack, compose and Helm all start them with `command_for`'s words."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from patchwatt.errors import InfraError, UsageError

DEFAULT_QUEUE = "control"
QUEUES = {"build": 1, "prefilter": 1, "measure": 1, DEFAULT_QUEUE: 2}
"""Each is both a Celery queue and an Airflow pool, with this many slots for each of its workers.

A task that waits for a pool may wait for ever, but one left in a queue is failed, so the two must match.
"""

REDIS = "redis"
MIGRATE = "migrate"
API_SERVER = "api-server"
SCHEDULER = "scheduler"
DAG_PROCESSOR = "dag-processor"
UPKEEP = "keeper"  # as commands, compose and the chart have always named it
WATCHDOG = "watchdog"
SERVERS = (API_SERVER, SCHEDULER, DAG_PROCESSOR)
WORKERS = {f"worker-{queue}": queue for queue in QUEUES}
CONTROL_WORKER = f"worker-{DEFAULT_QUEUE}"
CONTROL_PLANE = (*SERVERS, CONTROL_WORKER, UPKEEP)


@dataclass(frozen=True)
class Service:
    name: str
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


def command_for(name: str) -> tuple[str, ...]:
    """What follows `patchwatt`."""
    return ("worker", WORKERS[name]) if name in WORKERS and name != CONTROL_WORKER else ("service", name)


def client_name(queue: str, worker_id: str) -> str:
    """What a worker calls its connections to Redis. So it can be counted without sending heartbeats."""
    return f"{queue}@{worker_id}"


def workers_by_queue(client_names: Iterable[str]) -> dict[str, int]:
    workers = Counter(name.partition("@")[0] for name in set(client_names))
    return {queue: workers[queue] for queue in QUEUES}


def client_names(broker_url: str) -> list[str]:
    import redis  # Few who import this module need it.

    try:
        with redis.Redis.from_url(broker_url, socket_timeout=30, socket_connect_timeout=30) as server:
            return [client["name"] for client in server.client_list()]
    except redis.AuthenticationError:
        raise UsageError("Redis refused the password in broker_url.") from None
    except redis.RedisError as error:
        raise InfraError(f"Redis did not answer on port {urlsplit(broker_url).port}: {error}") from None
