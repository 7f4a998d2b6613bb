"""An energy counter, in the terms that the sampler needs."""

from dataclasses import dataclass

from patchwatt.errors import InfraError

PACKAGE = "package"
WALL = "wall"


class NotMeasured(InfraError):
    """Why there are no joules, and the cure. Unlike a lost connection, it stops no run."""


@dataclass(frozen=True)
class Counter:
    domain: str
    """`package`, or the kernel's name for another domain: `core`, `uncore`, `dram`, `psys`."""
    path: str
    wraps_at: int | None
    counts_per_joule: float = 1e6
    msr: int | None = None
    """None for a file of text."""

    def __str__(self) -> str:
        return self.path if self.msr is None else f"MSR {self.msr:#x} of {self.path}"
