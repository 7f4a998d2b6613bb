"""Each name is both a Celery queue and an Airflow pool, with this many slots for each of its workers.

A task that waits for a pool may wait for ever, but one left in a queue is failed, so the two must match.
"""

from collections import Counter
from collections.abc import Iterable

DEFAULT_QUEUE = "control"

QUEUES: dict[str, int] = {"build": 1, "prefilter": 1, "measure": 1, DEFAULT_QUEUE: 2}


def client_name(queue: str, worker_id: str) -> str:
    """What a worker calls its connections to Redis. So it can be counted without sending heartbeats."""
    return f"{queue}@{worker_id}"


def workers_by_queue(client_names: Iterable[str]) -> dict[str, int]:
    workers = Counter(name.partition("@")[0] for name in set(client_names))
    return {queue: workers[queue] for queue in QUEUES}
