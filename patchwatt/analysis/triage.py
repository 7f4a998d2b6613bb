"""Which benchmarks are worth the measuring machine's time. A pure rule, shared by the pipeline and the simulation."""

from dataclasses import dataclass
from enum import StrEnum

from patchwatt.analysis.estimates import Estimate
from patchwatt.base.files import hash_of

FAR_INSIDE_SHARE = 0.5
"""Of the margin, and of a gate's limit. The rest is room for a model that errs by more than its range says."""


class Why(StrEnum):
    """Why a benchmark is timed, the most urgent first, or why it is not."""

    COULD_MATTER = "could matter"
    UNPRICED = "partly unpriced"
    NO_ESTIMATE = "no estimate"
    CONTROL = "control"
    SWEEP = "part of a sweep"
    ALL_ASKED_FOR = "all timing asked for"
    TIMED_BEFORE = "timed before"
    AUDIT = "audit"
    FAR_INSIDE = "far inside the margin"
    CANNOT_RUN = "the kernel cannot run it"
    NONE_ASKED_FOR = "no timing asked for"
    NO_KVM = "no KVM"

    @property
    def is_timed(self) -> bool:
        """If so, a benchmark that ends without a measurement is a gap. If not, it was left on purpose."""
        return self not in (Why.FAR_INSIDE, Why.CANNOT_RUN, Why.NONE_ASKED_FOR, Why.NO_KVM)

    @property
    def place(self) -> int:
        return list(Why).index(self)


@dataclass(frozen=True)
class Choice:
    """The fields are its keys in JSON."""

    benchmark: str
    why: Why


def doubt_about(estimate: Estimate, comparison_id: str, limit_pct: float | None, audit_pct: float) -> Why:
    """`limit_pct` is a gate's. Audits are picked by a hash, so asking again picks the same."""
    if estimate.is_skipped:
        return Why.CANNOT_RUN
    if estimate.low_pct is None or estimate.high_pct is None or estimate.margin_pct is None:
        return Why.NO_ESTIMATE
    if max(-estimate.low_pct, estimate.high_pct) > FAR_INSIDE_SHARE * estimate.margin_pct:
        return Why.COULD_MATTER
    if limit_pct is not None and estimate.high_pct > FAR_INSIDE_SHARE * limit_pct:
        return Why.COULD_MATTER
    if estimate.unpriced or estimate.verdict != "negligible":
        return Why.UNPRICED
    is_audited = int(hash_of("audit", comparison_id, estimate.benchmark), 16) % 10_000 < audit_pct * 100
    return Why.AUDIT if is_audited else Why.FAR_INSIDE
