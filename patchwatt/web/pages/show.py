"""One CVE or comparison: the answer, then what it rests on."""

import re
from pathlib import Path

from patchwatt.database import comparisons, verdicts
from patchwatt.errors import UsageError
from patchwatt.outcomes import Outcome
from patchwatt.provenance import provenance
from patchwatt.stages.context import Context
from patchwatt.stages.evidence import look_up
from patchwatt.web import actions
from patchwatt.web.pages import Facts, Query, choice
from patchwatt.web.pages.answer import answer, by_interest, clearest_count, is_effect
from patchwatt.web.pages.closeup import closeup
from patchwatt.web.pages.diff import annotated_diff

LOG_LINES = 150
_FORGES = {
    r"https://git\.kernel\.org/[\w./-]+": "{}/commit/?id={}",
    r"https://(github\.com|gitlab\.com|codeberg\.org)/[\w./-]+?(?=(\.git)?$)": "{}/commit/{}",
}


class NotFound(UsageError):
    """No CVE or comparison has the name."""


def gather(context: Context, query: Query) -> Facts:
    facts = evidence(context, query)
    del facts["counters"]  # those of one benchmark are in the close-up
    pair = facts["comparison"]
    if facts["outcome"] == Outcome.MEASURED:
        facts["verdicts"] = verdicts.of(context.db, pair["id"])  # under any plan, as in the lists that lead here
    counted = (clearest_count(facts) or {}).get("benchmark")
    # The benchmark that the answer speaks of comes first.
    ranked = sorted(
        by_interest(facts["verdicts"]), key=lambda row: 0 if is_effect(row) else 1 if row["benchmark"] == counted else 2
    )
    places = {row["benchmark"]: place for place, row in reversed(list(enumerate(ranked)))}
    facts["verdicts"].sort(key=lambda row: places.get(row["benchmark"], len(ranked)))
    results = {_key(row, ranked): row for row in ranked if row["setting"]}
    chosen = choice(query, "benchmark", list(results), next(iter(results), ""))
    return facts | {
        "answer": answer(facts),
        "action": actions.available(facts),
        "energy_missing": next((each["energy_missing"] for each in facts["settings"] if each["energy_missing"]), None),
        "in_focus": results[chosen]["benchmark"] if chosen else counted,
        "closeups": sorted(results),
        "closeup": closeup(context.db, pair["id"], results[chosen]) | {"name": chosen} if chosen else None,
        "diff": _diff(context, pair, facts["benchmarks"]) if pair and pair["files"] else None,
        "commits": _commits(facts),
        "log_end": log_text(facts).splitlines()[-LOG_LINES:] if facts["log"] else None,
        "provenance": provenance(facts),
    }


def evidence(context: Context, query: Query) -> Facts:
    try:
        return look_up(context, query.get("name", ""), counters=False)
    except UsageError as error:
        raise NotFound(str(error)) from None


def log_text(facts: Facts) -> str:
    if not facts["log"]:
        raise NotFound(f"There is no log of {facts['name']}.")
    return Path(facts["log"]).read_text(encoding="utf-8", errors="replace")


def _diff(context: Context, pair: Facts, benchmarks: list[Facts]) -> Facts:
    """A mirror goes by the repository's whole address, whose credentials the facts leave out."""
    sources = comparisons.get(context.db, pair["id"]).sources
    address = sources and sources[0].repository
    return annotated_diff(context.settings, pair | {"repository": address}, benchmarks)


def _key(row: Facts, rows: list[Facts]) -> str:
    """The benchmark, with its setting only where it has several."""
    settings = {other["setting"] for other in rows if other["benchmark"] == row["benchmark"]}
    return str(row["benchmark"]) if len(settings) == 1 else f"{row['benchmark']}, {row['setting']}"


def _commits(facts: Facts) -> list[Facts]:
    """A commit has an address if its repository is on a known host, or if a public feed names it."""
    cve, pair = facts.get("cve"), facts["comparison"] or {}
    commits = cve["commits"] if cve else [pair["post_commit"]] if pair.get("files") else []
    hosted = (
        (found, address) for host, address in _FORGES.items() if (found := re.match(host, pair.get("repository") or ""))
    )
    if cve and cve["is_public"]:
        pattern = "https://git.kernel.org/stable/c/{}"
    else:
        pattern = next((address.format(found[0], "{}") for found, address in hosted), "")
    return [{"id": commit, "url": pattern.format(commit) or None} for commit in commits]
