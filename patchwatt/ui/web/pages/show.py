"""One CVE or comparison: the answer, then what it rests on."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from patchwatt.analysis.papers.perf_events import IN_EVERY_PASS
from patchwatt.analysis.papers.topdown import counter_table, top_down
from patchwatt.analysis.results import About, Verdict
from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import UsageError
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import samples, verdicts
from patchwatt.pipeline.database.connection import Database, Row
from patchwatt.pipeline.requests.submit import FAILURES
from patchwatt.pipeline.results.counters import counts_of
from patchwatt.pipeline.results.evidence import Evidence, look_up
from patchwatt.ui import estimate_text
from patchwatt.ui.provenance import provenance
from patchwatt.ui.web.pages import Facts, Query, choice
from patchwatt.ui.web.pages.answer import answer, by_interest, clearest_count
from patchwatt.ui.web.pages.diff import annotated_diff

LOG_LINES = 150
_FORGES = {
    r"https://git\.kernel\.org/[\w./-]+": "{}/commit/?id={}",
    r"https://(github\.com|gitlab\.com|codeberg\.org)/[\w./-]+?(?=(\.git)?$)": "{}/commit/{}",
}
TRACE_POINTS = 300
_SECONDS_PER_VALUE = 0.001


class NotFound(UsageError):
    """No CVE or comparison has the name."""


def show_page(context: Context, query: Query) -> Facts:
    facts = evidence(context, query)
    pair = facts.comparison
    if pair and facts.outcome == Outcome.MEASURED:  # under any plan, as in the lists that lead here
        facts = replace(facts, verdicts=verdicts.of(context.db, pair.id))
    counted = not facts.estimates and (cost := clearest_count(facts)) and cost.benchmark
    # The benchmark that the answer speaks of comes first.
    ranked = sorted(
        by_interest(facts.verdicts), key=lambda row: 0 if row.is_effect else 1 if row.benchmark == counted else 2
    )
    places = {row.benchmark: place for place, row in reversed(list(enumerate(ranked)))}
    facts.verdicts.sort(key=lambda row: places.get(row.benchmark, len(ranked)))
    results = {_key(row, ranked): row for row in ranked if row.setting}
    chosen = choice(query, "benchmark", list(results), next(iter(results), ""))
    return vars(facts) | {
        "answer": answer(facts),
        "estimates": estimate_text.ranked(facts.estimates),
        "action": _action(facts),
        "energy_missing": next((each.energy_missing for each in facts.settings if each.energy_missing), None),
        "closeups": {name: results[name].benchmark for name in sorted(results)},
        "closeup": _closeup(context.db, pair.id, results[chosen]) | {"name": chosen} if pair and chosen else None,
        "diff": annotated_diff(context.settings, pair, facts.benchmarks) if pair and pair.files else None,
        "commits": _commits(facts),
        "log_end": log_text(facts).splitlines()[-LOG_LINES:] if facts.log else None,
        "provenance": provenance(facts, "page"),
    }


def evidence(context: Context, query: Query) -> Evidence:
    try:
        return look_up(context, query.get("name", ""), counters=False)
    except UsageError as error:
        raise NotFound(str(error)) from None


def log_text(facts: Evidence) -> str:
    if not facts.log:
        raise NotFound(f"There is no log of {facts.name}.")
    return Path(facts.log).read_text(encoding="utf-8", errors="replace")


def _action(facts: Evidence) -> str | None:
    if not facts.cve or facts.cve.state == "rejected":
        return None
    if facts.outcome in FAILURES:
        return "retry"
    # A pending CVE then goes ahead of its backfill, and one that tier 2 dropped gets the exact answer.
    may_change = (None, Outcome.PENDING, Outcome.NOT_EXERCISED, Outcome.ESTIMATED, Outcome.MEASURED)
    return "queue" if facts.outcome in may_change else None


def _key(row: Verdict, rows: list[Verdict]) -> str:
    """The benchmark, with its setting only where it has several."""
    settings = {other.setting for other in rows if other.benchmark == row.benchmark}
    return row.benchmark if len(settings) == 1 else f"{row.benchmark}, {row.setting}"


def _commits(facts: Evidence) -> list[Facts]:
    """A commit has an address if its repository is on a known host, or if a public feed names it."""
    cve, pair = facts.cve, facts.comparison
    commits = cve.commits if cve else [str(pair.post_commit)] if pair and pair.files else []
    repository = (pair and pair.repository) or ""
    hosted = ((found, address) for host, address in _FORGES.items() if (found := re.match(host, repository)))
    if cve and cve.is_public:
        pattern = "https://git.kernel.org/stable/c/{}"
    else:
        pattern = next((address.format(found[0], "{}") for found, address in hosted), "")
    return [{"id": commit, "url": pattern.format(commit) or None} for commit in commits]


def _closeup(db: Database, comparison_id: str, verdict: Verdict) -> Facts:
    """One benchmark: its boots, its power over time, its counters and Top-Down."""
    benchmark, setting = verdict.benchmark, verdict.setting or ""
    counted = counts_of(db, comparison_id, result=(benchmark, setting))
    hierarchy = None
    with suppress(UsageError):  # it needs the events of a CPU that has formulas
        hierarchy = None if counted.empty else top_down(About(verdict.comparison), counted)
    tested = hierarchy.events if hierarchy else []
    rest = counted[~counted["event"].isin([row.event for row in tested])]
    events = tested + ([] if rest.empty else counter_table(rest))
    return {
        "benchmark": benchmark,
        "setting": setting,
        "boots": samples.by_boot(db, comparison_id, benchmark, setting),
        "power": [_averaged(trace) for trace in samples.power_traces(db, comparison_id, benchmark, setting)],
        "counters": sorted(events, key=lambda row: (row.event not in IN_EVERY_PASS, row.event)),
        "top_down": hierarchy and hierarchy.nodes,
    }


def _averaged(trace: Row) -> Facts:
    watts = np.array(trace["watts"], dtype=float)
    parts = [part for part in np.array_split(np.flatnonzero(np.isfinite(watts)), TRACE_POINTS) if len(part)]
    return {
        "side": trace["side"],
        "block": trace["block"],
        "seconds": [float(part.mean() * _SECONDS_PER_VALUE) for part in parts],
        "watts": [float(watts[part].mean()) for part in parts],
    }
