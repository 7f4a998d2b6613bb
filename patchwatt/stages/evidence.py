"""Gathers what the database knows about a CVE, a comparison or the whole pipeline, as plain data."""

from typing import Any

from patchwatt.database import (
    backlog,
    comparisons,
    control_plane,
    cves,
    machines,
    outcomes,
    requests,
    results,
    samples,
    verdicts,
)
from patchwatt.database.connection import Row
from patchwatt.errors import UsageError
from patchwatt.feeds.record import CVE_PATTERN, Record, cve_id
from patchwatt.measure.records import SKIPPED
from patchwatt.stack import control
from patchwatt.stages import durations
from patchwatt.stages.context import Context
from patchwatt.stages.counters import counter_tables
from patchwatt.stages.repeat import compare_command, run_command
from patchwatt.stages.submit import known_records
from patchwatt.suite.features import LACKS_A_PACKAGE

Facts = dict[str, Any]


def look_up(context: Context, name: str, *, counters: bool = True) -> Facts:
    """Testing the `counters` of every benchmark takes seconds."""
    comparison = comparisons.named(context.db, name)
    if CVE_PATTERN.fullmatch(name.strip()) and (not comparison or cves.get(context.db, [cve_id(name)])):
        (record,) = known_records(context.db, [name]).values()
        return about_cve(context, record, counters=counters)
    if comparison:
        return about_comparison(context, comparison.id, counters=counters)
    raise UsageError(
        f"{name[:80]!r} is neither a CVE id nor the name of a comparison. `patchwatt analyze` lists those."
    )


def about_cve(context: Context, record: Record, *, counters: bool = True) -> Facts:
    fixes = outcomes.of_all_fixes(context.db, record.cve)
    current = outcomes.of_cve(context.db, record.cve)
    comparison_id = current and current["comparison_id"]
    facts = _nothing()
    if current and comparison_id:
        facts = about_comparison(context, comparison_id, current["plan_id"], counters=counters)
    facts |= {"name": record.cve, "title": record.title or facts["title"]}
    if current:
        facts |= _standing(context, current) | {"repeat": run_command(context, current["fix_id"])}
    elif record.state == "rejected":
        facts |= {"outcome": "rejected", "reason": "It has left the queue and the totals. Its samples stay."}
    else:
        facts["reason"] = f"`patchwatt run {record.cve}` takes it through the pipeline."
    sharing = outcomes.cves_sharing(context.db, comparison_id) if comparison_id else []
    facts["cve"] = {
        "state": record.state,
        "commits": current["commits"] if current else list(record.own_fix or record.fixes),
        "fixed_in": record.fixed_in,
        "is_public": record.format != "team",
        "description": record.description,
        "same_fix": [cve for cve in sharing if cve != record.cve],
        "sources": {
            feed: [fact for fact, source in record.sources.items() if source == feed]
            for feed in dict.fromkeys(record.sources.values())
        },
        "disagreements": [f"{other.feed} gives {other.fact} as {other.value}" for other in record.disagreements],
        "other_fixes": [
            {key: fix[key] for key in ("commits", "branch", "outcome", "comparison")}
            for fix in fixes
            if not current or fix["fix_id"] != current["fix_id"]
        ],
    }
    return facts


def about_comparison(
    context: Context, comparison_id: str, plan_id: str | None = None, *, counters: bool = True
) -> Facts:
    db = context.db
    comparison = comparisons.get(db, comparison_id)
    standing = outcomes.of_comparison(db, comparison_id, plan_id)
    assert standing, "a comparison is stored together with its first job"
    plan = comparisons.get_plan(db, standing["plan_id"])
    hits = results.hits(db, comparison_id, standing["plan_id"])
    if not plan.pairs:
        absent: Facts = {"hits": None, "code_hits": None, "selected": False, "reason": "not counted", "lines": []}
        rows = {row["name"]: row for row in hits}
        hits = [rows.get(name) or {"name": name, **absent, "instructions": None} for name in plan.benchmarks]
    settings = samples.settings_of(db, comparison_id) if plan.pairs else []
    measured_in = samples.latest_settings(db, comparison_id, standing["plan_id"])
    return _standing(context, standing) | {
        "name": comparison.name,
        "title": comparison.subject,
        "comparison": comparisons.described(db, comparison),
        "benchmarks": hits,
        "verdicts": [
            row for row in verdicts.of(db, comparison_id) if plan.pairs and row["benchmark"] in plan.benchmarks
        ],
        "settings": settings,
        "measured_in": measured_in,
        "unmeasured": _unmeasured(hits, [each for each in settings if each["label"] in measured_in]),
        "counters": counter_tables(db, comparison_id) if plan.pairs and counters else [],
        "repeat": compare_command(context, comparison, plan),
    }


def outcomes_of(context: Context, request_id: int) -> list[Facts]:
    return [
        {
            "cve": row["cve_id"],
            "outcome": row["outcome"],
            "reason": row["reason"],
            "comparison": row["comparison_id"],
            "verdicts": verdicts.of(context.db, row["comparison_id"]) if row["outcome"] == "measured" else [],
        }
        for row in outcomes.of_request(context.db, request_id)
    ]


def overview(context: Context) -> Facts:
    db, stack = context.db, control.state(context.settings)
    queue = backlog.unfinished(db, backlog.EVERYTHING)
    return {
        "stack": {"up": stack.is_up, "url": stack.access and stack.access.url, "services": stack.services},
        "workers": control_plane.workers(db),
        "feeds": cves.feeds(db),
        "known": cves.count(db),
        "funnel": outcomes.funnel(db),
        "backfills": requests.backfills(db),
        "paused_runs": [each.scope for each in requests.standing(db) if (each.kind, each.state) == ("run", "paused")],
        "audits": results.audits(db),
        "machines": machines.listed(db),
        "queue": queue,
        "running": backlog.running(db),
        "estimated_seconds_left": round(durations.time_left(db, queue)),
    }


def _nothing() -> Facts:
    empty: Facts = dict.fromkeys(("title", "outcome", "reason", "stage", "log", "comparison", "repeat"))
    return empty | {
        "benchmarks": [],
        "verdicts": [],
        "settings": [],
        "measured_in": [],
        "unmeasured": [],
        "counters": [],
    }


def _unmeasured(hits: list[Row], settings: list[Row]) -> list[str]:
    """The benchmarks that failed or lack a package. One that the kernel lacks a feature for is no gap."""
    failed = [
        f"{row['name']} {row['reason']}"
        for row in hits
        if row["reason"].startswith("failed") or LACKS_A_PACKAGE in row["reason"]
    ]
    return failed + [
        f"{row['benchmark']} has no valid run: {row['why_invalid']}"
        for row in settings
        if not row["valid_runs"] and not _is_the_kernels_lack(row["why_invalid"])
    ]


def _is_the_kernels_lack(why_invalid: str) -> bool:
    return why_invalid.startswith(SKIPPED) and LACKS_A_PACKAGE not in why_invalid


def _standing(context: Context, row: Row) -> Facts:
    log = str(context.artifacts.path(row["log"])) if row["log"] and context.artifacts.is_intact(row["log"]) else None
    return {"outcome": row["outcome"], "reason": row["reason"], "stage": row["stage"], "log": log}
