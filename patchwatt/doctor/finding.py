"""One line of the doctor's report."""

from dataclasses import dataclass
from enum import StrEnum

TUNE = "Run `patchwatt doctor --tune` as root."
SET_UP = "workers/measure/setup"


class Status(StrEnum):
    OK = "ok"
    ADVICE = "advice"
    """Results will be noisier than they need be."""
    PROBLEM = "problem"
    """Something cannot be measured, or not truly."""
    UNKNOWN = "unknown"


Answer = tuple[Status, str] | tuple[Status, str, str]
"""Of a check: the status, the detail and any cure."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    cure: str | None = None
