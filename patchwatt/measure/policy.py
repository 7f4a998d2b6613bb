"""How thoroughly a machine measures. Emulated time says little about hardware, so by default it gets little effort."""

from dataclasses import dataclass

from patchwatt.analysis.stopping import Rule
from patchwatt.plan import Plan
from patchwatt.settings import Settings


@dataclass(frozen=True)
class Policy:
    max_pairs: int | None
    run_seconds: float | None
    """None: each benchmark's declared work."""
    layouts: int
    repeats: int | None
    """None: a disturbed run is marked, and counts."""
    control_hours: float


_ON_HARDWARE = Policy(max_pairs=138, run_seconds=30, layouts=2, repeats=2, control_hours=24)
_EMULATED = Policy(max_pairs=None, run_seconds=None, layouts=0, repeats=None, control_hours=0)


def policy_for(settings: Settings, mode: str) -> Policy:
    defaults = vars(_EMULATED if mode == "emulated" else _ON_HARDWARE)
    chosen = {key: value for key in defaults.keys() - {"max_pairs"} if (value := getattr(settings, key)) is not None}
    return Policy(**defaults | chosen)


def rule_for(plan: Plan, policy: Policy, margin_pct: float) -> Rule:
    cap = plan.max_pairs or max(plan.pairs, policy.max_pairs or 0)
    return Rule(plan.pairs, cap, margin_pct, fixed=cap == plan.pairs, limit_pct=plan.limit_pct)
