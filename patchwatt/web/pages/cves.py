"""The list of CVEs, and the filters that its address holds."""

import math

from patchwatt.database import costs, cve_list
from patchwatt.database.connection import Row
from patchwatt.database.cve_list import NOT_ASKED_FOR, REJECTED, Filter
from patchwatt.errors import UsageError
from patchwatt.outcomes import Outcome
from patchwatt.stages.context import Context
from patchwatt.versions import VersionRange
from patchwatt.web.pages import Facts, Query, choice
from patchwatt.web.pages.funnel import COSTS_MORE, STEPS

ROWS_PER_PAGE = 50
FILTERS = ("q", "version", "subsystem", "outcome", "benchmark", "machine", "week")
SORTS = [sign + key for key in cve_list.SORTS for sign in ("", "-")]
DEFAULT_SORT = "-cost"
CHOICES = {
    "steps": [*STEPS, COSTS_MORE],
    "outcomes": [*(str(each) for each in Outcome if each not in STEPS), NOT_ASKED_FOR, REJECTED],
    "weeks": ["new", "decided"],
}


def gather(context: Context, query: Query) -> Facts:
    db, page, sort = context.db, _page_number(query), choice(query, "sort", SORTS, DEFAULT_SORT)
    rows = cve_list.matching(db, filter_of(query), sort, ROWS_PER_PAGE, (page - 1) * ROWS_PER_PAGE)
    if page > 1 and not rows:
        return gather(context, {**query, "page": "1"})
    total = rows[0]["total"] if rows else 0
    machines = costs.choices(db)
    return {
        "filters": {name: query[name] for name in FILTERS if query.get(name)},
        **costs.caveats(context.db),
        "sort": sort,
        "page": page,
        "pages": math.ceil(total / ROWS_PER_PAGE),
        "total": total,
        "cves": [{column: row[column] for column in cve_list.COLUMNS} for row in rows],
        "has_energy": any(machine["has_energy"] for machine in machines),
        "energy_missing": costs.energy_missing(db),
        "choices": CHOICES
        | {
            "subsystems": cve_list.subsystems(db),
            "benchmarks": sorted({name for machine in machines for name in machine["benchmarks"]}),
            "machines": [machine["machine"] for machine in machines],
        },
    }


def all_rows(context: Context, query: Query, columns: tuple[str, ...] = cve_list.COLUMNS) -> list[Row]:
    sort = choice(query, "sort", SORTS, DEFAULT_SORT)
    return cve_list.matching(context.db, filter_of(query), sort, columns=columns)


def filter_of(query: Query) -> Filter:
    outcome = choice(query, "outcome", CHOICES["steps"] + CHOICES["outcomes"])
    week, version = choice(query, "week", CHOICES["weeks"]), query.get("version")
    return Filter(
        text=query.get("q"),
        versions=VersionRange.parse(version if ".." in version else f"{version}..{version}") if version else None,
        path=query.get("subsystem", "").strip("/"),
        outcomes=STEPS.get(outcome, [outcome]) if outcome not in ("", COSTS_MORE) else None,
        benchmark=query.get("benchmark") or None,
        machine=query.get("machine") or None,
        costs_more=outcome == COSTS_MORE,
        new_this_week=week == "new",
        decided_this_week=week == "decided",
    )


def _page_number(query: Query) -> int:
    text = query.get("page") or "1"
    if not (text.isdecimal() and len(text) < 9 and int(text)):
        raise UsageError(f"{text[:60]!r} is not the number of a page.")
    return int(text)
