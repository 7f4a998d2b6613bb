"""What a job hands back."""

from collections.abc import Callable
from dataclasses import dataclass

from patchwatt.base.comparison import Outcome
from patchwatt.pipeline.kinds import Kind


@dataclass(frozen=True)
class Result:
    next: Kind | Outcome | None
    """The comparison's next job, or how it ends. None if `save` queues what follows."""
    reason: str | None = None
    save: Callable[[], object] = lambda: None
    """Runs in the transaction that finishes the job and queues its successor."""
    log: str | None = None
