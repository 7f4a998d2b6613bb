"""What a summary of a comparison or of many verdicts says, whatever its form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from patchwatt import __version__
from patchwatt.analysis.intervals import CONFIDENCE
from patchwatt.gate.decision import Decision, Facts, Gate, is_emulated
from patchwatt.provenance import provenance
from patchwatt.study.time_and_energy import place_of

FIGURES = ("overhead", "interval", "n")
"""The columns that are aligned to the right."""
_ABOUT_THIS_MACHINE = ("Decided by", "Full log", "Why emulated", "Idle power", "Disturbed")


@dataclass(frozen=True)
class Section:
    title: str
    rows: Sequence[dict[str, str]]


@dataclass(frozen=True)
class Summary:
    title: str
    decision: Decision | None
    sections: Sequence[Section]
    notes: Sequence[str]
    outcome: str = ""
    evidence: str = ""
    """Lines to be quoted as they are, such as a compiler's."""
    provenance: Sequence[tuple[str, str]] = ()


def of_verdicts(rows: Sequence[Facts], gate: Gate | None, decision: Decision | None) -> Summary:
    sections = _sections(rows, gate, "{comparison}, {place}")
    return Summary("Cost in time and energy", decision, sections, [*_notes(rows)], "" if rows else "No samples.")


def of_comparison(facts: Facts, gate: Gate | None, decision: Decision | None) -> Summary:
    rows = facts["verdicts"]
    return Summary(
        f"Cost of {facts['name']}" + (f" ({facts['title']})" if facts["title"] else ""),
        decision,
        _sections(rows, gate, "Measured {place}"),
        [*([] if decision else facts["unmeasured"]), *_instruction_costs(facts["benchmarks"]), *_notes(rows)],
        "" if rows else f"Outcome: {facts['outcome']}.",
        "" if rows else facts["reason"] or "",
        [(label, text) for label, text in provenance(facts) if label not in _ABOUT_THIS_MACHINE],
    )


def _sections(rows: Sequence[Facts], gate: Gate | None, title: str) -> list[Section]:
    found: dict[str, list[dict[str, str]]] = {}
    for row in rows:
        place = place_of(row["machine"], row["setting"])
        name = title.format(comparison=row["comparison"], place=place).removesuffix(", ")
        found.setdefault(name, []).append(_cells(row) | ({"gate": gate.on_verdict(row)[0]} if gate else {}))
    return [Section(name, cells) for name, cells in found.items()]


def _cells(row: Facts) -> dict[str, str]:
    return {
        "benchmark": row["benchmark"],
        "metric": row["metric"],
        "overhead": "-" if row["overhead_pct"] is None else f"{_figure(row['overhead_pct'])}%",
        "interval": "unknown" if row["ci_low"] is None else f"{_figure(row['ci_low'])}..{_figure(row['ci_high'])}",
        "n": str(min(row["n_pre"], row["n_post"])),
        "verdict": row["verdict"],
    }


def _figure(percent: float) -> str:
    return f"{percent:+.{2 if abs(percent) < 10 else 1 if abs(percent) < 100 else 0}f}"


def _instruction_costs(benchmarks: Sequence[Facts]) -> Iterator[str]:
    for cost in (row["instructions"] for row in benchmarks):
        if cost and not cost["problem"]:
            whole, added = cost["whole"], cost["changed"]
            figure = f"{whole['difference']:+z,.1f} kernel instructions per {cost['unit']}"
            scale = f"of {whole['pre']:,.0f}, with a spread of {whole['spread']:,.1f}"
            verdict = ", which is inconclusive" * (whole["verdict"] == "inconclusive")
            part = added and f" The changed functions, without what they call, account for {added['mean']:+z,.1f}."
            yield f"{cost['benchmark']}: {figure} ({scale}), counted in emulation{verdict}.{part or ''}"


def _notes(rows: Sequence[Facts]) -> Iterator[str]:
    if not rows:
        return
    several = len({row["comparison"] for row in rows}) > 1
    for row in rows:
        name = f"{row['comparison']} " * several + row["benchmark"]
        if row["confirmation"]:
            yield f"{name} {row['metric']} in other code layouts: {row['confirmation']}."
        if row["power_verdict"] in ("higher", "lower"):
            yield f"{name} energy does not follow runtime: power {_figure(row['power_pct'])}%."
        if row["overhead_pct"] is None and row["note"]:
            yield f"{name} {row['metric']}: {row['note']}"
    if any(map(is_emulated, rows)):
        yield "Emulated time says little about hardware, and the energy there is the emulator's."
    if any("independent runs" in row["method"] for row in rows):
        yield "Runs without a boot count as independent. That is too confident if they shared one."
    if not any(row["metric"] == "energy" for row in rows):
        yield "Energy was not measured."
    if floors := [row["noise_floor_pct"] for row in rows if row["noise_floor_pct"] is not None]:
        yield f"Noise floor, from a kernel against itself: up to {max(floors):.2f}%."
    yield (
        f"Overhead is post over pre, with its {CONFIDENCE:.0%} interval, from n runs a side. "
        f"Negligible is within ±{rows[0]['margin_pct']:g}%. Analyzed by patchwatt {__version__}."
    )
