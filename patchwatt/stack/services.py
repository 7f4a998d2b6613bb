"""The names of the services. The local stack, compose and Helm all start them with `command_for`'s words."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from patchwatt.stack.queues import DEFAULT_QUEUE, QUEUES

REDIS = "redis"
MIGRATE = "migrate"
API_SERVER = "api-server"
SCHEDULER = "scheduler"
DAG_PROCESSOR = "dag-processor"
KEEPER = "keeper"
WATCHDOG = "watchdog"
SERVERS = (API_SERVER, SCHEDULER, DAG_PROCESSOR)
WORKERS = {f"worker-{queue}": queue for queue in QUEUES}
CONTROL_WORKER = f"worker-{DEFAULT_QUEUE}"
CONTROL_PLANE = (*SERVERS, CONTROL_WORKER, KEEPER)


@dataclass(frozen=True)
class Service:
    name: str
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


def command_for(name: str) -> tuple[str, ...]:
    """What follows `patchwatt`."""
    return ("worker", WORKERS[name]) if name in WORKERS and name != CONTROL_WORKER else ("service", name)
