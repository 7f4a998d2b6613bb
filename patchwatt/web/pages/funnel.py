"""The outcomes as steps. Each step holds the CVEs that got so far, and says why some got no further."""

from collections.abc import Mapping

from patchwatt.outcomes import Outcome
from patchwatt.web.pages import Facts

COSTS_MORE = "costs more"

_UNDECIDED = [Outcome.PENDING, Outcome.INFRASTRUCTURE_FAILED]
_ORDER = _UNDECIDED + [outcome for outcome in Outcome if outcome not in _UNDECIDED]
_FIRST_OUTCOMES = {
    "asked for": Outcome.PENDING,
    "decided": Outcome.NO_FIX_COMMIT,
    "fix found": Outcome.NOT_IN_BUILD,
    "in this build": Outcome.DID_NOT_COMPILE,
    Outcome.MEASURED.value: Outcome.MEASURED,
}
STEPS = {step: list(map(str, _ORDER[_ORDER.index(first) :])) for step, first in _FIRST_OUTCOMES.items()}


def funnel(counts: Mapping[str, int], cost_more: int) -> list[Facts]:
    reached = list(STEPS.values())
    steps = [
        {
            "step": step,
            "cves": sum(counts.get(name, 0) for name in here),
            "stopped": {name: counts[name] for name in here if name in counts and name not in further},
        }
        for step, here, further in zip(STEPS, reached, [*reached[1:], reached[-1]], strict=True)
    ]
    return [*steps, {"step": COSTS_MORE, "cves": cost_more, "stopped": {}}]
