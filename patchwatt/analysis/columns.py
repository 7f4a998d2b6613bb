"""The columns of samples and of verdicts, with their pandas types. docs/analysis.md says what each means."""

METHOD = "revision 3"
"""Stored verdicts of another method are computed again. Raise the revision with any change to a result."""
FALSE_DISCOVERY_RATE = 0.05

SAMPLE_COLUMNS = (
    *("comparison", "benchmark", "side", "seconds", "joules", "boot", "block", "setting", "work"),
    *("design", "layout", "control", "machine", "family", "withdrawn", "energy_withdrawn"),
)

FINDING_COLUMNS = {
    **dict.fromkeys(("comparison", "benchmark", "metric"), "string"),
    **dict.fromkeys(("overhead_pct", "ci_low", "ci_high", "sem_pct", "p_value"), "Float64"),
    **dict.fromkeys(("n_pre", "n_post", "n_pairs"), "Int64"),
    **dict.fromkeys(("mean_overhead_pct", "mean_sem_pct", "p_mannwhitney"), "Float64"),
    "mannwhitney_significant": "boolean",
    **dict.fromkeys(("power_pct", "power_ci_low", "power_ci_high", "power_p_value", "margin_pct"), "Float64"),
    **dict.fromkeys(("confirmation", "other_layouts", "setting", "machine", "design", "method", "note"), "string"),
    "control": "boolean",
    **dict.fromkeys(("family", "uncorrected_verdict", "power_uncorrected_verdict"), "string"),
}
"""What follows from one comparison's samples."""

CONCLUSION_COLUMNS = {
    "family_size": "Int64",
    "q_value": "Float64",
    "verdict": "string",
    "power_q_value": "Float64",
    "power_verdict": "string",
    "noise_floor_pct": "Float64",
    "noise_floor_from": "string",
}
"""What also depends on other comparisons."""

_FIRST = ("comparison", "benchmark", "metric", "verdict")
_FOUND = [column for column in FINDING_COLUMNS if not column.endswith("uncorrected_verdict")]
VERDICT_COLUMNS = tuple(
    dict.fromkeys((*_FIRST, *_FOUND, "family_size", "q_value", "uncorrected_verdict", *CONCLUSION_COLUMNS))
)
