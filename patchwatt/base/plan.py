"""How far a comparison is taken, and with which benchmarks."""

from dataclasses import dataclass, fields
from enum import StrEnum

from patchwatt.base.hashing import hash_of


class Prefilter(StrEnum):
    TIERS = "tiers"
    """All three tiers, for followed and backfilled CVEs."""
    EXACT = "exact"
    """Without tier 2, which saves little on a single change."""
    EXHAUSTIVE = "exhaustive"
    """Build and boot every pair, as the paper does."""
    NONE = "none"
    """Measure every benchmark."""


class Method(StrEnum):
    PLUGIN = "plugin"
    GDB = "gdb"
    """Breakpoints on the changed lines, as in the paper."""


@dataclass(frozen=True)
class Plan:
    benchmarks: tuple[str, ...]
    prefilter: Prefilter
    threshold: int
    pairs: int
    """The fewest pairs of boots. With none, the comparison ends after the prefilter."""
    method: Method = Method.PLUGIN
    count_instructions: bool = False
    max_pairs: int | None = None
    """None leaves it to the machine. Equal to `pairs`, it makes the design a fixed one."""
    guest_cpu: str | None = None
    """The emulated model, on which it depends whether a mitigation applies."""
    limit_pct: float | None = None
    """A gate's limit. Measuring then ends when it is known on which side of that the overhead lies."""
    workloads: tuple[tuple[str, str], ...] = ()
    """The file and version of each of the user's own benchmarks, so that an edited one is prefiltered again."""
    suite: str = ""
    """A hash of the versions of its benchmarks, which does the same for the built-in ones."""
    run_seconds: float | None = 30
    """The length of a measured run, for which the threshold is. None: each benchmark's declared work."""

    @property
    def measures_all(self) -> bool:
        return self.prefilter is Prefilter.NONE and self.pairs > 0

    @property
    def is_screened(self) -> bool:
        return self.prefilter in (Prefilter.TIERS, Prefilter.EXACT)

    @property
    def id(self) -> str:
        """Defaults are left out, so that a field added later does not rename the plans that are stored."""
        return hash_of(
            {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        )
