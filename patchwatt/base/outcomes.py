"""How a CVE or a comparison can end. Only MEASURED says anything about cost."""

from enum import StrEnum


class Outcome(StrEnum):
    """In the order of the funnel. The `outcomes` table holds the same names."""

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
    MEASURED = "measured"
    INFRASTRUCTURE_FAILED = "infrastructure failed"
    PENDING = "pending"


REFUSALS = (Outcome.FELL_BACK, Outcome.DOES_NOT_APPLY, Outcome.NOT_PROVEN)
"""How the proof of a mitigation can end its comparison. They hold for one kernel on one CPU."""
