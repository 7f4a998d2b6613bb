"""What the measured fixes cost, by release and subsystem. Overheads of different benchmarks are never added up."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TypeVar

from patchwatt.database import costs, cve_list
from patchwatt.database.connection import Row
from patchwatt.stages.context import Context
from patchwatt.versions import Version
from patchwatt.web.pages import Facts, Query, choice

UNKNOWN = "unknown"
K = TypeVar("K", bound=Hashable)


def gather(context: Context, query: Query) -> Facts:
    machines = {row["machine"]: row for row in costs.choices(context.db)}
    machine = choice(query, "machine", list(machines), next(iter(machines), ""))
    rows = cve_list.measured(context.db, machine) if machine else []
    metrics = ["time", *["energy"] * bool(machine and machines[machine]["has_energy"]), "instructions"]
    with_costs = (metric for metric in metrics if any(_is_cost(row, metric) for row in rows))
    metric = choice(query, "metric", metrics, next(with_costs, "time"))
    fixes = [_fix(row, metric) for row in rows]
    releases = _summaries(fixes, lambda fix: str(fix["release"]))
    subsystems = _summaries(fixes, lambda fix: str(fix["subsystem"]))
    cells = _summaries(fixes, lambda fix: (fix["release"], fix["subsystem"]))
    places = {name: place for place, name in enumerate(sorted(releases, key=_in_order))}
    return {
        "machines": list(machines),
        "machine": machine,
        **costs.caveats(context.db),
        "metrics": metrics,
        "metric": metric,
        "energy_missing": costs.energy_missing(context.db),
        "releases": [{"release": name} | releases[name] for name in places],
        "subsystems": sorted(({"subsystem": name} | each for name, each in subsystems.items()), key=_costliest_first),
        "cells": [{"release": release, "subsystem": name} | each for (release, name), each in cells.items()],
        "fixes": [fix | {"place": places[fix["release"]]} for fix in fixes],
    }


def _is_cost(row: Row, metric: str) -> bool:
    return bool((row["instructions_pct"] or 0) > 0 if metric == "instructions" else row[f"{metric}_is_cost"])


def _fix(row: Row, metric: str) -> Facts:
    return {
        "cve": row["cve"],
        "title": row["title"],
        "release": _release(row),
        "subsystem": row["subsystem"] or UNKNOWN,
        "pct": row[f"{metric}_pct"],
        "benchmark": row[f"{metric}_benchmark"],
        "is_cost": _is_cost(row, metric),
    }


def _release(row: Row) -> str:
    """Where no feed names it, the series of the tree that was measured is all that is known."""
    if row["version"]:
        return str(row["version"].partition("-")[0])
    return f"on {row['measured_on']}" if row["measured_on"] else UNKNOWN


def _summaries(fixes: list[Facts], key: Callable[[Facts], K]) -> dict[K, Facts]:
    groups = defaultdict(list)
    for fix in fixes:
        groups[key(fix)].append(fix)
    return {name: _summary(members) for name, members in groups.items()}


def _summary(fixes: list[Facts]) -> Facts:
    costly = [fix for fix in fixes if fix["is_cost"]]
    costliest = max(costly, key=lambda fix: fix["pct"], default=None)
    return {"measured": len(fixes), "cost_more": len(costly), "costliest": costliest}


def _in_order(release: str) -> Version:
    return Version.try_parse(release.removeprefix("on ")) or Version((10**6,))


def _costliest_first(summary: Facts) -> tuple[float, str]:
    return -summary["costliest"]["pct"] if summary["costliest"] else 0, summary["subsystem"]
