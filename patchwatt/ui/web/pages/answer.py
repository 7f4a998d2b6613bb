"""A CVE's or comparison's result in one plain sentence, which claims no more than the verdicts do."""

from dataclasses import dataclass, replace

from patchwatt.analysis.results import Verdict
from patchwatt.base.comparison import Outcome
from patchwatt.estimate.results import InstructionCost
from patchwatt.pipeline.results.evidence import Evidence
from patchwatt.ui.estimate_text import explanation, headline, listed, ranked
from patchwatt.ui.web.figures import amount, counted, percent, size

_UNMEASURED: dict[str | None, str] = {
    None: "Nobody has asked for this CVE yet, so its cost is unknown.",
    "rejected": "This CVE has been rejected.",
    Outcome.NO_FIX_COMMIT: "No feed names a commit that fixes it, so there is nothing to measure.",
    Outcome.NOT_AFFECTED: "This branch never had the bug, so there is nothing to measure.",
    Outcome.NOT_YET_BACKPORTED: "The fix has not reached this branch yet, so there is nothing to measure.",
    Outcome.COMMIT_NOT_FOUND: "The repository lacks the commit of the fix, so its cost is unknown.",
    Outcome.NO_PARENT_COMMIT: "The repository has no kernel from before the fix, so its cost is unknown.",
    Outcome.CONFLICT: "The commits of the fix do not apply by themselves, so its cost is unknown.",
    Outcome.NEEDS_SWEEP: "This is a CPU vulnerability, whose cost lies in its mitigation and takes a sweep to measure.",
    Outcome.NOT_IN_BUILD: "This kernel config builds none of the changed files, so there is nothing to measure.",
    Outcome.DID_NOT_COMPILE: "A kernel did not compile, so the cost is unknown.",
    Outcome.SAME_MACHINE_CODE: "Both kernels run the same machine code, so there is nothing to measure.",
    Outcome.DID_NOT_BOOT: "A kernel did not boot, so the cost is unknown.",
    Outcome.FELL_BACK: "The kernel chose another mitigation than this option names, so the option's cost is unknown.",
    Outcome.DOES_NOT_APPLY: "This option changes nothing on this kernel and CPU, so its cost elsewhere is unknown.",
    Outcome.NOT_PROVEN: "The guest did not confirm that the option took effect, so its cost is unknown.",
    Outcome.CRASHED: "A kernel crashed in a benchmark, so the cost is unknown.",
    Outcome.BENCHMARKS_FAILED: "The benchmarks did not do their work, so the cost is unknown.",
    Outcome.NOT_EXERCISED: "No benchmark runs this change often enough, so its cost is unknown, not zero.",
    Outcome.EXERCISED: "Some benchmarks run this change, and it has not been timed.",
    Outcome.ESTIMATED: "No benchmark got an estimate and nothing was timed, so the cost is unknown.",
    Outcome.INFRASTRUCTURE_FAILED: "The machine failed, through no fault of the kernel, so the cost is still unknown.",
    Outcome.PENDING: "It is on its way through the pipeline, and there is no result yet.",
}
_ESTIMATE_STANDS = (Outcome.ESTIMATED, Outcome.MEASURED, Outcome.PENDING, Outcome.INFRASTRUCTURE_FAILED)
_EFFECTS = {
    ("runtime", "higher"): "take {} longer",
    ("runtime", "lower"): "take {} less time",
    ("energy", "higher"): "use {} more {energy}",
    ("energy", "lower"): "use {} less {energy}",
}


@dataclass(frozen=True)
class Answer:
    kind: str | None
    """A verdict, or None if nothing was measured or estimated."""
    sentence: str
    is_estimate: bool = False
    beside: tuple[str, ...] = ()
    """What follows it: the estimate beside a measurement, or an estimate's explanation and any emulated timing."""


def by_interest(verdicts: list[Verdict]) -> list[Verdict]:
    """Costs, then gains, then the rest; each by size."""
    rows = [row for row in verdicts if row.overhead_pct is not None]
    return sorted(rows, key=lambda row: (not row.is_effect, row.verdict != "higher", -abs(row.overhead_pct or 0)))


def answer(facts: Evidence) -> Answer:
    """Hardware leads, then the estimate, and an emulator's time only where there is neither."""
    timed, estimates = _timed(facts), ranked(facts.estimates)
    if not estimates or estimates[0].problem:
        return timed
    rows = by_interest(facts.verdicts) if facts.outcome == Outcome.MEASURED else []
    if on_hardware := [row for row in rows if not row.is_emulated]:
        timed = _timed(replace(facts, verdicts=on_hardware))
    if on_hardware or facts.outcome not in _ESTIMATE_STANDS:
        return replace(timed, beside=(headline(estimates),))
    beside = filter(None, (explanation(estimates[0]), timed.sentence if rows else None))
    return Answer(estimates[0].verdict, headline(estimates), True, tuple(beside))


def _timed(facts: Evidence) -> Answer:
    if facts.outcome != Outcome.MEASURED:
        return Answer(None, _UNMEASURED.get(facts.outcome, f"It ended as {facts.outcome}."))
    rows = by_interest(facts.verdicts)
    if not rows:
        return Answer("inconclusive", "The two sides have no runs that can be compared.")
    subject = "This fix" if facts.cve else "This change"
    emulated = " in emulation" if rows[0].is_emulated else ""
    if effects := [row for row in rows if row.is_effect]:
        if rows[0].control:
            subject = "Chance or drift, with the same kernel on both sides,"
        return Answer(effects[0].verdict, f"{subject} makes {_effects(effects)}{emulated}.")
    names = sorted({row.benchmark for row in rows})
    where = listed(names) if len(names) <= 3 else counted(len(names), "benchmark")
    metrics = f"time and {_energy(rows[0])}" if any(row.metric == "energy" for row in rows) else "time"
    kind = "negligible" if all(row.verdict == "negligible" for row in rows) else "inconclusive"
    if kind == "negligible":
        finding = f"the {metrics} of {where} changed by less than {size(rows[0].margin_pct)}{emulated}"
    elif any(row.is_layout_effect for row in rows):
        finding = f"the difference in {where}{emulated} comes from where the code happens to lie, not from what it does"
    else:
        finding = f"no change in the {metrics} of {where} stands out from the noise{emulated}"
    if not facts.estimates and (added := _instructions(facts)):
        return Answer(kind, f"{subject} {added}, {'and' if kind == 'negligible' else 'but'} {finding}.")
    return Answer(kind, f"{finding[0].upper()}{finding[1:]}.")


def _effects(effects: list[Verdict]) -> str:
    first = effects[0]
    same = [row for row in effects if (row.benchmark, row.setting) == (first.benchmark, first.setting)]
    parts = [
        _EFFECTS[row.metric, row.verdict].format(size(row.overhead_pct or 0), energy=_energy(row))
        for row in sorted(same, key=lambda row: row.metric, reverse=True)
    ]
    text = f"{first.benchmark} {' and '.join(parts)}"
    if len(same) == 1:
        text += f" ({percent(first.ci_low)} to {percent(first.ci_high)})"
    others = {row.benchmark for row in effects} - {first.benchmark}
    return text + (f", and also affects {counted(len(others), 'other benchmark')}" if others else "")


def _energy(row: Verdict) -> str:
    return "simulated energy" if row.simulated_energy else "energy"


def clearest_count(facts: Evidence) -> InstructionCost | None:
    """The largest share of the kernel's instructions that is beyond chance, or else that changed functions add."""
    decided, steady = {}, {}
    for cost in (row.instructions for row in facts.benchmarks):
        if cost and cost.whole and cost.whole.verdict != "inconclusive":
            decided[cost] = cost.whole.difference / (cost.whole.pre or 1)
        elif cost and cost.whole and (added := cost.changed) and not added.is_unsteady and added.low * added.high > 0:
            steady[cost] = added.mean / (cost.whole.pre or 1)
    shares = decided or steady
    return max(shares, key=shares.__getitem__, default=None)


def _instructions(facts: Evidence) -> str | None:
    if not (cost := clearest_count(facts)) or not cost.whole or cost.whole.verdict == "inconclusive":
        return None
    added = cost.whole.difference
    where = "" if cost.unit == cost.benchmark else f" of {cost.benchmark}"
    return f"{'adds' if added > 0 else 'saves'} {amount(abs(added))} kernel instructions per {cost.unit}{where}"
