"""Time against energy: each result as a point, with the quadrants and the fit. Without energy, against instructions."""

import pandas as pd

from patchwatt.database import costs
from patchwatt.stages.context import Context
from patchwatt.stages.verdicts import rows_of
from patchwatt.study import published
from patchwatt.study.time_and_energy import SMALL_PCT, relation
from patchwatt.web.pages import Facts, Query, choice

PAPER = "paper"
FAMILIES = {"all": "", "fixes": costs.CVE_FAMILY, "mitigations": costs.OPTIONS_FAMILY}
MOST_INSIGNIFICANT = 1000


def gather(context: Context, query: Query) -> Facts:
    machines = [row["machine"] for row in costs.choices(context.db)]
    machine = choice(query, "machine", [*machines, PAPER], next(iter(machines), ""))
    family, zoom = choice(query, "of", list(FAMILIES), "all"), choice(query, "zoom", ["small"])
    points = _published() if machine == PAPER else _measured(context, machine, FAMILIES[family])
    has_energy = any(point["energy_pct"] is not None for point in points)
    return {
        "machines": machines,
        "machine": machine,
        "of": family,
        **costs.caveats(context.db),
        "zoom": zoom,
        "small_pct": SMALL_PCT,
        "against": "energy" if has_energy else "instructions",
        "energy_missing": None if has_energy else costs.energy_missing(context.db),
        "points": points,
        "relation": relation(_frame(points)) if has_energy else None,
        "citation": f"{published.RAUSCHER}. {published.RAUSCHER_MACHINE}." if machine == PAPER else None,
    }


def _measured(context: Context, machine: str, family: str) -> list[Facts]:
    return [
        row
        | {f"{metric}_significant": row[f"{metric}_verdict"] in ("higher", "lower") for metric in ("time", "energy")}
        for row in costs.points(context.db, machine, family, MOST_INSIGNIFICANT)
    ]


def _published() -> list[Facts]:
    """The paper gives no figure that is insignificant, so only those with both are points."""
    cells = published.mitigation_overheads().dropna(subset=["runtime_pct", "energy_pct"])
    names = {"option": "name", "runtime_pct": "time_pct", "runtime_significant": "time_significant"}
    return list(rows_of(cells.rename(columns=names)))


def _frame(points: list[Facts]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            f"{theirs}_{figure}": pd.Series([point[f"{ours}_{figure}"] for point in points], dtype=kind)
            for ours, theirs in (("time", "runtime"), ("energy", "energy"))
            for figure, kind in (("pct", float), ("significant", bool))
        }
    )
