"""The words that every part uses of a comparison: its sides, where it runs, how far it is taken, and how it ends."""

from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Literal

from patchwatt.base.files import hash_of

Side = Literal["pre", "post"]

SIDES: tuple[Side, Side] = ("pre", "post")


class Mode(StrEnum):
    """Where a kernel under test ran."""

    NATIVE = "native"
    KVM = "kvm"
    EMULATED = "emulated"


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


class Measure(StrEnum):
    """Which of a comparison's benchmarks are timed, once they are estimated."""

    DOUBTFUL = "doubtful"
    ALL = "all"
    NEVER = "never"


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
    """QEMU's CPU for emulated timing and for gdb. Profiles are taken on that of the `model`."""
    limit_pct: float | None = None
    """A gate's limit. Measuring then ends when it is known on which side of that the overhead lies."""
    workloads: tuple[tuple[str, str], ...] = ()
    """The file and version of each of the user's own benchmarks, so that an edited one is prefiltered again."""
    suite: str = ""
    """A hash of the versions of its benchmarks, which does the same for the built-in ones."""
    run_seconds: float | None = 30
    """The length of a measured run, for which the threshold is. None: each benchmark's declared work."""
    measure: Measure = Measure.ALL
    model: str | None = None
    """A whole `CpuModel` as JSON, so that a worker needs no file and an edited one makes a new plan. None: skylake."""

    @property
    def is_counted(self) -> bool:
        return self.count_instructions and self.method is Method.PLUGIN

    @property
    def is_estimated(self) -> bool:
        """All but a plan that times everything and wants no more profiles than its prefilter needs, as the paper's."""
        return self.pairs > 0 and (self.is_counted or self.measure is not Measure.ALL)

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


class Outcome(StrEnum):
    """In the order of the funnel, as in the `outcomes` table. Only ESTIMATED and MEASURED speak of cost."""

    NO_FIX_COMMIT = "no fix commit"
    NOT_AFFECTED = "not affected"
    NOT_YET_BACKPORTED = "not yet backported"
    COMMIT_NOT_FOUND = "commit not found"
    NO_PARENT_COMMIT = "no parent commit"
    CONFLICT = "conflict"
    NEEDS_SWEEP = "needs a sweep"
    NOT_IN_BUILD = "not in this build"
    DID_NOT_COMPILE = "did not compile"
    SAME_MACHINE_CODE = "same machine code"
    DID_NOT_BOOT = "did not boot"
    FELL_BACK = "fell back"
    DOES_NOT_APPLY = "does not apply"
    NOT_PROVEN = "not proven"
    CRASHED = "crashed in a benchmark"
    BENCHMARKS_FAILED = "benchmarks failed"
    NOT_EXERCISED = "not exercised"
    EXERCISED = "exercised"
    ESTIMATED = "estimated"
    MEASURED = "measured"
    INFRASTRUCTURE_FAILED = "infrastructure failed"
    PENDING = "pending"


REFUSALS = (Outcome.FELL_BACK, Outcome.DOES_NOT_APPLY, Outcome.NOT_PROVEN)
"""How the proof of a mitigation can end its comparison. They hold for one kernel on one CPU."""
