"""Each name is both a Celery queue and an Airflow pool, with this many slots.

A task that waits for a pool may wait for ever, but one left in a queue is failed, so the two must match.
"""

DEFAULT_QUEUE = "control"

QUEUES: dict[str, int] = {"build": 1, "prefilter": 1, "measure": 1, DEFAULT_QUEUE: 2}
