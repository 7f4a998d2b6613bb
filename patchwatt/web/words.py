"""Numbers, lists and times as a person reads them. What is absent reads as a dash, never as 0."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

ABSENT = "\N{EN DASH}"
_MINUS = "\N{MINUS SIGN}"
_SPACE = "\N{NO-BREAK SPACE}"
_PREFIXES = {"n": 1e-9, "\N{MICRO SIGN}": 1e-6, "m": 1e-3, "": 1, "k": 1e3}


def amount(value: float | None) -> str:
    """Two or three digits that matter, and all that stand before the point."""
    if value is None:
        return ABSENT
    magnitude = abs(value)
    if isinstance(value, int) or magnitude >= 99.95 or not magnitude:
        decimals = 0
    else:
        decimals = 1 if magnitude >= 0.995 else min(6, 1 - math.floor(math.log10(magnitude) + 0.002))
    return f"{value:,.{decimals}f}".replace("-", _MINUS)


def signed(value: float | None) -> str:
    """Two decimals are enough, unless they would hide the value."""
    is_small = value is not None and 0.005 <= abs(value) < 0.1
    return ("+" if value and value > 0 else "") + (f"{value:.2f}".replace("-", _MINUS) if is_small else amount(value))


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{signed(value)}{_SPACE}%"


def size(pct: float) -> str:
    return f"{amount(abs(pct)).removesuffix('.0')}{_SPACE}%"


def brief(pct: float | None) -> str:
    """For a cell of a heat table."""
    if pct is None:
        return ABSENT
    if abs(pct) < 0.05:
        return "<0.1"
    return f"{pct:+.{1 if abs(pct) < 9.95 else 0}f}".replace("-", _MINUS)


def chance(p: float | None) -> str:
    return ABSENT if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def prefix_for(value: float) -> tuple[str, float]:
    """The SI prefix under which the value is at least 1, and its factor."""
    return next((each for each in reversed(_PREFIXES.items()) if value >= each[1]), ("n", 1e-9))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('x') else 's'}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def moment(when: datetime | str) -> str:
    when = datetime.fromisoformat(when) if isinstance(when, str) else when
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
