"""The columns of samples and of verdicts, with their pandas types. docs/analysis.md says what each means."""

from dataclasses import fields
from typing import get_args

from patchwatt.analysis.results import Verdict
from patchwatt.base.modes import Mode

METHOD = "revision 3"
"""Stored verdicts of another method are computed again. Raise the revision with any change to a result."""
FALSE_DISCOVERY_RATE = 0.05

SAMPLE_COLUMNS = (
    *("comparison", "benchmark", "side", "seconds", "joules", "boot", "block", "setting", "work"),
    *("design", "layout", "control", "machine", "family", "mode", "simulated_energy", "withdrawn", "energy_withdrawn"),
)

_PANDAS_TYPES: dict[object, str] = {str: "string", Mode: "string", float: "Float64", int: "Int64", bool: "boolean"}
_TYPES = {each.name: _PANDAS_TYPES[(*get_args(each.type), each.type)[0]] for each in fields(Verdict)}
VERDICT_COLUMNS = tuple(_TYPES)

CONCLUSION_COLUMNS = {
    name: _TYPES[name]
    for name in (
        "family_size",
        "q_value",
        "verdict",
        "power_q_value",
        "power_verdict",
        "noise_floor_pct",
        "noise_floor_from",
    )
}
"""What also depends on other comparisons."""
FINDING_COLUMNS = {name: kind for name, kind in _TYPES.items() if name not in CONCLUSION_COLUMNS}
"""What follows from one comparison's samples."""
FINDING_COLUMNS["power_uncorrected_verdict"] = "string"
