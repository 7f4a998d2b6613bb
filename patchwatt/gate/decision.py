"""Whether a change stays under a limit. Only evidence passes: what is not known is undecided."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from patchwatt.errors import UsageError
from patchwatt.outcomes import Outcome

Facts = Mapping[str, Any]

_SAME_KERNEL = (Outcome.SAME_MACHINE_CODE, Outcome.NOT_IN_BUILD)
_MOST_NAMED = 5


class Result(StrEnum):
    PASSED = "passed"
    TRIPPED = "tripped"
    UNDECIDED = "undecided"

    @property
    def exit_code(self) -> int:
        return {Result.PASSED: 0, Result.TRIPPED: 1, Result.UNDECIDED: 4}[self]


class Allowance(StrEnum):
    """Weaker evidence that may pass."""

    EMULATED = "emulated"
    NOT_EXERCISED = "not-exercised"


@dataclass(frozen=True)
class Decision:
    result: Result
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

    def on_verdict(self, row: Facts) -> tuple[Result, str]:
        """A pass needs every interval under the limit, so only a trip must survive the correction for many tests."""
        if row["ci_low"] is None:
            return Result.UNDECIDED, "No interval, for want of comparable runs"
        if row["ci_high"] <= self.limit_pct:
            if is_emulated(row) and Allowance.EMULATED not in self.allowed:
                return Result.UNDECIDED, "Under the limit only in emulation, which passes with --allow emulated"
            return Result.PASSED, "Under the limit"
        if row["ci_low"] <= self.limit_pct:
            return Result.UNDECIDED, "The interval includes the limit, and more pairs of boots would narrow it"
        if row["verdict"] == "inconclusive":
            return Result.UNDECIDED, "Above the limit, but so many tests give that by chance"
        if row["confirmation"] == "layout effect":
            return Result.UNDECIDED, "Above the limit, but not in other code layouts"
        return Result.TRIPPED, "Above the limit" + " in emulation" * is_emulated(row)

    def on_verdicts(self, rows: Sequence[Facts], gaps: Sequence[str] = ()) -> Decision:
        """`gaps` say what should have been measured and was not."""
        calls: dict[tuple[Result, str], list[Facts]] = {}
        for row in rows:
            calls.setdefault(self.on_verdict(row), []).append(row)
        is_one = len({row["comparison"] for row in rows}) == 1
        reasons = {
            result: [f"{why}: {_named(found, is_one)}." for (call, why), found in calls.items() if call is result]
            for result in (Result.TRIPPED, Result.UNDECIDED)
        }
        reasons[Result.UNDECIDED] += gaps if rows or gaps else ["Nothing was measured."]
        for result, texts in reasons.items():
            if texts:
                return Decision(result, self.limit_pct, [*reasons[Result.TRIPPED], *reasons[Result.UNDECIDED]])
        return Decision(Result.PASSED, self.limit_pct, list(_scope_of_a_pass(rows)))

    def on_comparison(self, facts: Facts) -> Decision:
        """Takes what `about_comparison` gathers."""
        decision = self._on_outcome(facts)
        if decision.result is Result.TRIPPED or not (left_out := facts.get("left_out_by_default")):
            return decision
        others = f"; and {len(left_out) - _MOST_NAMED} more files" * (len(left_out) > _MOST_NAMED)
        why = (
            f"The default config leaves out changed code: {'; '.join(left_out[:_MOST_NAMED])}{others}. "
            "Put the options in a file and give --config FILE, or give --config small to judge that config alone."
        )
        also = decision.reasons if decision.result is Result.UNDECIDED else ()
        return Decision(Result.UNDECIDED, self.limit_pct, [why, *also])

    def _on_outcome(self, facts: Facts) -> Decision:
        outcome = facts["outcome"]
        if outcome == Outcome.MEASURED:
            return self.on_verdicts(facts["verdicts"], facts["unmeasured"])
        if outcome in _SAME_KERNEL:
            result, why = Result.PASSED, "With this config both sides run the same code. Others were not tried."
        elif outcome != Outcome.NOT_EXERCISED:
            result, why = Result.UNDECIDED, f"Nothing was measured: {outcome}."
        elif Allowance.NOT_EXERCISED in self.allowed:
            result, why = Result.PASSED, "No benchmark exercises the change, so its cost is unknown. That is allowed."
        else:
            result = Result.UNDECIDED
            why = "No benchmark exercises the change. Add a --workload that does, or --allow not-exercised."
        return Decision(result, self.limit_pct, [why])


def is_emulated(row: Facts) -> bool:
    return any((row[key] or "").casefold().startswith("emulated") for key in ("setting", "machine"))


def _scope_of_a_pass(rows: Sequence[Facts]) -> Iterator[str]:
    highest = max(row["ci_high"] for row in rows)
    yield f"Every interval lies under the limit. The highest ends at {highest:+.2f} %."
    if any(map(is_emulated, rows)):
        yield "That is in emulation, which says little about hardware."
    if (energy := sum(row["metric"] == "energy" for row in rows)) < len(rows) - energy:
        yield f"Energy is {'only partly' if energy else 'not'} covered."


def _named(rows: Sequence[Facts], is_one_comparison: bool) -> str:
    def name(row: Facts) -> str:
        words = [*[row["comparison"]] * (not is_one_comparison), row["benchmark"], row["metric"]]
        return " ".join(words) + ("" if row["overhead_pct"] is None else f" {row['overhead_pct']:+.2f} %")

    worst = sorted(rows, key=lambda row: -(row["overhead_pct"] or 0))[:_MOST_NAMED]
    return ", ".join(map(name, worst)) + f" and {len(rows) - len(worst)} more" * (len(rows) > len(worst))
