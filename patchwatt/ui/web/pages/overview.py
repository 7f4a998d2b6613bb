"""What is new, what costs most and what is left to do; and how the machines measure, and whether they drift."""

from itertools import groupby
from statistics import median

from patchwatt.measure.doctor.examine import Status
from patchwatt.measure.policy import REFERENCE_CONTROLS
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import cves, listing, machines, triage
from patchwatt.pipeline.database.connection import Database, Row
from patchwatt.pipeline.results.evidence import work_left
from patchwatt.ui.web.pages import Facts, Query
from patchwatt.ui.web.pages.cves import funnel

ROWS = 6
CONTROLS_DRAWN = 60
CONTROLS_LISTED = 6
_URGENCY = [Status.PROBLEM, Status.ADVICE, Status.UNKNOWN, Status.OK]


def overview_page(context: Context, query: Query) -> Facts:
    db = context.db
    digest = listing.digest(db, ROWS)
    return {
        **digest,
        **vars(work_left(db)),
        "known": sum(count for outcome, count in digest["outcomes"].items() if outcome != listing.REJECTED),
        "funnel": funnel(digest),
        "others": listing.other_comparisons(db, ROWS),
        "energy_missing": listing.energy_missing(db),
        **listing.caveats(context.db),
        "feeds": cves.feeds(db),
        "machines": machines.listed(db),
    }


def machines_page(context: Context, query: Query) -> Facts:
    db = context.db
    return {
        "machines": [_machine(db, row) for row in machines.with_hardware(db)],
        "model_errors": triage.model_errors(db),
        "drift_pct": context.settings.drift_pct,
        **vars(work_left(db)),
    }


def _machine(db: Database, row: Row) -> Facts:
    controls = machines.controls(db, row["name"], REFERENCE_CONTROLS, CONTROLS_DRAWN)
    return row | {
        "findings": sorted(row["findings"], key=lambda finding: _URGENCY.index(finding["status"])),
        "drift": [_drift(list(runs)) for _, runs in groupby(controls, lambda control: control["benchmark"])],
        "controls": machines.latest_controls(db, row["name"], CONTROLS_LISTED),
    }


def _drift(controls: list[Row]) -> Facts:
    """In percent of the first few controls in the latest one's setting."""
    controls = [each for each in controls if each["setting_id"] == controls[-1]["setting_id"]]
    first = controls[:REFERENCE_CONTROLS]

    def moved(control: Row, column: str) -> float | None:
        reference = [each[column] for each in first if each[column]]
        return 100 * (control[column] / median(reference) - 1) if control[column] and reference else None

    return {
        "benchmark": controls[0]["benchmark"],
        "controls": [
            {"name": each["name"], "at": each["created_at"]}
            | {"time_pct": moved(each, "seconds"), "energy_pct": moved(each, "joules")}
            for each in controls[-CONTROLS_DRAWN:]
        ],
    }
