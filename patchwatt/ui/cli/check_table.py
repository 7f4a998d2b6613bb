"""Estimates beside measurements, and how far a model has been off so far."""

from collections.abc import Sequence

from patchwatt.analysis.model_error import Check, ModelError
from patchwatt.analysis.triage import Choice
from patchwatt.ui.cli.output import figure, percent, print_table, say, say_wrapped


def print_choices(choices: Sequence[Choice]) -> None:
    """Only where some were timed and others not. Otherwise the outcome's reason says it all."""
    if len({each.why.is_timed for each in choices}) == 2:
        for why in sorted({each.why for each in choices}, key=lambda why: why.place):
            names = ", ".join(each.benchmark for each in choices if each.why is why)
            say_wrapped(f"{'Chosen for timing' if why.is_timed else 'Not timed'} ({why}): {names}.", indent=2)


def print_checks(checks: Sequence[Check]) -> None:
    for machine, model in dict.fromkeys((each.machine, each.model) for each in checks):
        say(f"\nRuntime overhead in percent: estimated for {model}, and measured in {machine}")
        print_table(_line(each) for each in checks if (each.machine, each.model) == (machine, model))


def _line(check: Check) -> dict[str, str]:
    return {
        "benchmark": check.benchmark,
        "estimated": percent(check.estimated_pct),
        "range": f"{percent(check.estimated_low)}..{percent(check.estimated_high)}",
        "measured": percent(check.measured_pct),
        "interval": f"{percent(check.measured_low)}..{percent(check.measured_high)}",
        "factor": figure(check.factor, ".1f"),
        "agree": "no, an audit found a missed cost" if check.is_missed_cost else "yes" if check.agrees else "no",
    }


def print_model_errors(errors: Sequence[ModelError]) -> None:
    for each in errors:
        parts = [f"{each.agreeing} of {each.pairs} measurements agree with the estimate's range"]
        if each.judged:
            how = f"is off by a factor of {each.median_factor:.1f}" if each.median_factor else "misses the sign"
            parts.append(f"for the {each.judged} clearly beyond the margin, the median estimate {how}")
        if each.audits:
            parts.append(f"{each.missed_costs} of {each.audits} audits found a missed cost")
        say_wrapped(f"Model {each.model} against {each.machine} so far: {'; '.join(parts)}.")
