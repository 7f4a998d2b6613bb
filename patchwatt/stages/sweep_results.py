"""What the stored sweeps found, as plain data. docs/sweep.md describes the keys."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import pandas as pd

from patchwatt.analysis import intervals
from patchwatt.analysis.design import FIXED, Design
from patchwatt.analysis.findings import METRICS, without_withdrawn
from patchwatt.database import samples, sweeps, verdicts
from patchwatt.database.connection import Database, Row
from patchwatt.outcomes import Outcome
from patchwatt.stages.context import Context
from patchwatt.stages.sweep import stored
from patchwatt.stages.verdicts import stored_samples

Facts = dict[str, Any]

ALL_BENCHMARKS = "all"
NO_EFFECT = "no effect"
NOT_MEASURED = "not measured"
INSIGNIFICANT = "insignificant"

_PLACE = ("machine", "mode", "why_emulated", "host_cpu", "guest_cpu", "energy_source")
_FIGURES = ("overhead_pct", "ci_low", "ci_high", "n_pairs", "q_value", "p_mannwhitney", "setting")


def listing(db: Database) -> list[Facts]:
    return [_summary(sweep, sweeps.cells(db, sweep["id"])) for sweep in sweeps.every(db)]


def result_of(context: Context, sweep_id: int | None) -> Facts:
    db, sweep = context.db, stored(context.db, sweep_id)
    groups = dict(sorted(sweep["groups"].items(), key=lambda item: (item[1], item[0])))
    standing = sweeps.cells(db, sweep["id"])
    options = [_Option(db, row, standing[0]) for row in standing]
    settings = [setting for option in options for setting in option.settings]
    return _summary(sweep, standing) | {
        "margin_pct": context.settings.margin_pct,
        "places": list({tuple(place.values()): place for place in map(_place, settings)}.values()),
        "energy_missing": next((each["energy_missing"] for each in settings if each["energy_missing"]), None),
        "beyond_reach": options[0].proofs.get("pre", {}).get("beyond_reach", {}),
        "options": [option.facts() for option in options],
        "cells": [cell for option in options for cell in option.cells(groups)],
        "geometric_means": [mean for option in options for mean in option.means(groups, context.settings.margin_pct)],
    }


class _Option:
    """One comparison of a sweep, in the settings in which its measure job last ran."""

    def __init__(self, db: Database, row: Row, control: Row) -> None:
        self.db, self.row, self.name, self.id = db, row, row["label"], row["comparison_id"]
        self.reason = row["reason"] if row["outcome"] != Outcome.MEASURED else None
        if row["outcome"] == Outcome.PENDING and control["outcome"] not in (Outcome.PENDING, Outcome.MEASURED):
            self.reason = f"It waits for the control, which ended as {control['outcome']}."
        setting_ids = row["setting_ids"]
        self.settings = [each for each in samples.settings_of(db, self.id) if each["id"] in setting_ids]
        self.labels = {each["label"] for each in self.settings if row["outcome"] == Outcome.MEASURED}
        self.proofs = sweeps.proofs(db, self.id, setting_ids) if self.labels else {}

    def facts(self) -> Facts:
        before, after = (self.proofs.get(side, {}).get("active", {}) for side in ("pre", "post"))
        return {
            "option": self.name,
            **{key: self.row[key] for key in ("outcome", "comparison", "pre_options", "post_options")},
            "reason": self.reason,
            "in_effect": {name: mode for name, mode in after.items() if before.get(name) != mode},
            "on_both_sides": {name: mode for name, mode in after.items() if before.get(name) == mode},
        }

    def cells(self, groups: Mapping[str, str]) -> Iterator[Facts]:
        rows = verdicts.of(self.db, self.id) if self.labels else []
        found = {(row["benchmark"], row["metric"]): row for row in rows if row["setting"] in self.labels}
        settings = {each["benchmark"]: each for each in self.settings}
        has_no_effect = self.row["outcome"] in (Outcome.FELL_BACK, Outcome.DOES_NOT_APPLY)
        for metric, benchmark in product(METRICS, groups):
            cell = {"option": self.name, "benchmark": benchmark, "group": groups[benchmark], "metric": metric}
            if verdict := found.get((benchmark, metric)):
                figures = {key: verdict[key] for key in _FIGURES} | {"confidence": intervals.CONFIDENCE}
                yield cell | figures | {"finding": _finding(verdict["verdict"]), "reason": verdict["note"]}
            else:
                setting = settings.get(benchmark, {})
                why = (
                    self.reason
                    or setting.get("why_invalid")
                    or (setting.get("energy_missing") if self.labels else None)
                )
                absent = dict.fromkeys((*_FIGURES, "confidence"))
                yield cell | absent | {"finding": NO_EFFECT if has_no_effect else NOT_MEASURED, "reason": why}

    def means(self, groups: Mapping[str, str], margin_pct: float) -> Iterator[Facts]:
        if not self.labels:
            return
        runs = stored_samples(self.db, [self.id])
        runs = runs[runs["setting"].isin(self.labels)]
        design = max((Design.named(name) or FIXED for name in runs["design"].unique()), key=lambda each: each.looks)
        for metric, column in METRICS.items():
            ratios = _ratios(without_withdrawn(runs), column)
            for group in dict.fromkeys([*groups.values(), ALL_BENCHMARKS]):
                members = [name for name in groups if group in (groups[name], ALL_BENCHMARKS)]
                if measured := [name for name in members if name in ratios]:
                    mean = intervals.geometric_mean([ratios[name] for name in measured], design)
                    yield {"option": self.name, "group": group, "metric": metric, **mean._asdict()} | {
                        "confidence": intervals.GROUP_CONFIDENCE,
                        "finding": _finding(mean.call(margin_pct)),
                        "benchmarks": measured,
                        "left_out": [name for name in members if name not in measured],
                    }


def _ratios(runs: pd.DataFrame, column: str) -> dict[str, dict[int, float]]:
    """Of post to pre per unit of work, by benchmark and block."""
    values = (runs[column] / runs["work"].astype(float)).groupby([runs["benchmark"], runs["block"], runs["side"]])
    sides = values.mean().unstack("side").reindex(columns=["pre", "post"]).dropna()
    ratios: dict[str, dict[int, float]] = {}
    for (benchmark, block), ratio in zip(sides.index, sides["post"] / sides["pre"], strict=True):
        ratios.setdefault(benchmark, {})[block] = ratio
    return ratios


def _finding(verdict: str) -> str:
    return INSIGNIFICANT if verdict == "inconclusive" else verdict


def _place(setting: Row) -> Facts:
    return {key: setting[key] for key in _PLACE} | {"label": setting["label"].partition(" (")[0]}


def _summary(sweep: Row, standing: list[Row]) -> Facts:
    pending = sum(row["outcome"] == Outcome.PENDING for row in standing)
    state = "finished" if not pending else "queued" if sweep["state"] == "active" else "unfinished"
    return {
        "sweep": sweep["id"],
        "kernel": sweep["kernel"],
        "state": state,
        "comparisons": len(standing),
        "pending": pending,
        "requested_at": sweep["requested_at"].isoformat(timespec="seconds"),
    }
