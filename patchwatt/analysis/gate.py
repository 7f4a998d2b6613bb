"""Whether a change stays under a limit. Only evidence passes: what is not known is undecided."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from patchwatt.analysis.results import Verdict
from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import UsageError

_SAME_KERNEL = (Outcome.SAME_MACHINE_CODE, Outcome.NOT_IN_BUILD)
_MOST_NAMED = 5


class GateResult(StrEnum):
    PASSED = "passed"
    TRIPPED = "tripped"
    UNDECIDED = "undecided"

    @property
    def exit_code(self) -> int:
        return {GateResult.PASSED: 0, GateResult.TRIPPED: 1, GateResult.UNDECIDED: 4}[self]


class Allowance(StrEnum):
    """Weaker evidence that may pass."""

    EMULATED = "emulated"
    NOT_EXERCISED = "not-exercised"


@dataclass(frozen=True)
class Decision:
    result: GateResult
    limit_pct: float
    reasons: Sequence[str]

    @property
    def headline(self) -> str:
        return f"Gate at +{self.limit_pct:g} %: {self.result}"


@dataclass(frozen=True)
class Gate:
    limit_pct: float
    allowed: frozenset[Allowance] = frozenset()

    def __post_init__(self) -> None:
        if not 0 <= self.limit_pct < math.inf:
            raise UsageError("--fail-above takes a percentage of 0 or more, such as 2.")

    def on_verdict(self, row: Verdict) -> tuple[GateResult, str]:
        """A pass needs every interval under the limit, so only a trip must survive the correction for many tests."""
        if row.ci_low is None or row.ci_high is None:
            return GateResult.UNDECIDED, "No interval, for want of comparable runs"
        if row.ci_high <= self.limit_pct:
            if row.is_emulated and Allowance.EMULATED not in self.allowed:
                return GateResult.UNDECIDED, "Under the limit only in emulation, which passes with --allow emulated"
            return GateResult.PASSED, "Under the limit"
        if row.ci_low <= self.limit_pct:
            return GateResult.UNDECIDED, "The interval includes the limit, and more pairs of boots would narrow it"
        if row.verdict == "inconclusive":
            return GateResult.UNDECIDED, "Above the limit, but so many tests give that by chance"
        if row.is_layout_effect:
            return GateResult.UNDECIDED, "Above the limit, but not in other code layouts"
        return GateResult.TRIPPED, "Above the limit" + " in emulation" * row.is_emulated

    def on_verdicts(self, rows: Sequence[Verdict], gaps: Sequence[str] = ()) -> Decision:
        """`gaps` say what should have been measured and was not."""
        calls: dict[tuple[GateResult, str], list[Verdict]] = {}
        for row in rows:
            calls.setdefault(self.on_verdict(row), []).append(row)
        is_one = len({row.comparison for row in rows}) == 1
        reasons = {
            result: [f"{why}: {_named(found, is_one)}." for (call, why), found in calls.items() if call is result]
            for result in (GateResult.TRIPPED, GateResult.UNDECIDED)
        }
        reasons[GateResult.UNDECIDED] += gaps if rows or gaps else ["Nothing was measured."]
        for result, texts in reasons.items():
            if texts:
                return Decision(result, self.limit_pct, [*reasons[GateResult.TRIPPED], *reasons[GateResult.UNDECIDED]])
        return Decision(GateResult.PASSED, self.limit_pct, list(_scope_of_a_pass(rows)))

    def on_comparison(
        self, outcome: str | None, rows: Sequence[Verdict] = (), gaps: Sequence[str] = (), left_out: Sequence[str] = ()
    ) -> Decision:
        """`left_out` is changed code that is missing from a config which the user did not choose."""
        decision = self.on_verdicts(rows, gaps) if outcome == Outcome.MEASURED else self._on_unmeasured(outcome)
        if decision.result is GateResult.TRIPPED or not left_out:
            return decision
        others = f"; and {len(left_out) - _MOST_NAMED} more files" * (len(left_out) > _MOST_NAMED)
        why = (
            f"The default config leaves out changed code: {'; '.join(left_out[:_MOST_NAMED])}{others}. "
            "Put the options in a file and give --config FILE, or give --config small to judge that config alone."
        )
        also = decision.reasons if decision.result is GateResult.UNDECIDED else ()
        return Decision(GateResult.UNDECIDED, self.limit_pct, [why, *also])

    def _on_unmeasured(self, outcome: str | None) -> Decision:
        if outcome in _SAME_KERNEL:
            result, why = GateResult.PASSED, "With this config both sides run the same code. Others were not tried."
        elif outcome != Outcome.NOT_EXERCISED:
            result, why = GateResult.UNDECIDED, f"Nothing was measured: {outcome}."
        elif Allowance.NOT_EXERCISED in self.allowed:
            result, why = (
                GateResult.PASSED,
                "No benchmark exercises the change, so its cost is unknown. That is allowed.",
            )
        else:
            result = GateResult.UNDECIDED
            why = "No benchmark exercises the change. Add a --workload that does, or --allow not-exercised."
        return Decision(result, self.limit_pct, [why])


def _scope_of_a_pass(rows: Sequence[Verdict]) -> Iterator[str]:
    highest = max(row.ci_high for row in rows if row.ci_high is not None)
    yield f"Every interval lies under the limit. The highest ends at {highest:+.2f} %."
    if any(row.is_emulated for row in rows):
        yield "That is in emulation, which says little about hardware."
    if (energy := sum(row.metric == "energy" for row in rows)) < len(rows) - energy:
        yield f"Energy is {'only partly' if energy else 'not'} covered."


def _named(rows: Sequence[Verdict], is_one_comparison: bool) -> str:
    def name(row: Verdict) -> str:
        words = [*[row.comparison] * (not is_one_comparison), row.benchmark, row.metric]
        return " ".join(words) + ("" if row.overhead_pct is None else f" {row.overhead_pct:+.2f} %")

    worst = sorted(rows, key=lambda row: -(row.overhead_pct or 0))[:_MOST_NAMED]
    return ", ".join(map(name, worst)) + f" and {len(rows) - len(worst)} more" * (len(rows) > len(worst))
