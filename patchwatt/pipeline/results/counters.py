"""Perf counters as tables and as Top-Down: those stored for a comparison, or those of two `perf stat` files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from patchwatt.analysis.papers.formulas import Table, skylake
from patchwatt.analysis.papers.stat_file import RunsFile
from patchwatt.analysis.papers.topdown import TopDown, counter_table, shows_smt, top_down
from patchwatt.analysis.results import About, CounterTable
from patchwatt.base.comparison import Side
from patchwatt.base.errors import UsageError
from patchwatt.feeds.record import CVE_PATTERN, cve_id
from patchwatt.pipeline.database import comparisons, outcomes
from patchwatt.pipeline.database.connection import Database

_OTHER_CPUS = (
    "The built-in formulas hold for Skylake to Comet Lake alone. For another CPU, give its own with --formulas."
)
_COLUMNS = ["comparison", "benchmark", "setting", "host_cpu", "side", "boot", "pass", "event", "value", "work"]


def counts_of(db: Database, comparison_id: str, *, result: tuple[str, str] | None = None) -> pd.DataFrame:
    """A row for each event of each run: of the whole comparison, or of one benchmark in one setting."""
    rows = db.execute(
        f"""select {", ".join(_COLUMNS)} from valid_counts
            where work > 0 and withdrawn is null and comparison_id = %s
                  {"and (benchmark, setting) = (%s, %s)" if result else ""}
            order by benchmark collate "C", setting, event collate "C", block, pass""",
        [comparison_id, *(result or ())],
    )
    return pd.DataFrame(rows.fetchall(), columns=_COLUMNS)


def comparison_called(db: Database, name: str) -> str:
    """The id of a comparison, or of a CVE's."""
    if CVE_PATTERN.fullmatch(name.strip()) and (found := outcomes.of_cve(db, cve_id(name))) and found.comparison_id:
        return found.comparison_id
    if comparison := comparisons.named(db, name):
        return comparison.id
    raise UsageError(
        f"{name!r} is neither a measured CVE nor the name of a comparison. `patchwatt analyze` lists those."
    )


def by_benchmark(db: Database, comparison_id: str) -> Iterator[tuple[About, pd.DataFrame]]:
    """Settings are never pooled."""
    for values, part in counts_of(db, comparison_id).fillna({"host_cpu": ""}).groupby([*About._fields], sort=False):
        yield About(*map(str, values)), part


def counter_tables(db: Database, comparison_id: str) -> list[CounterTable]:
    parts = by_benchmark(db, comparison_id)
    return [CounterTable(*about, events) for about, part in parts if (events := counter_table(part))]


def of_files(files: Mapping[Side, RunsFile], table: Table, smt: bool | None) -> TopDown:
    pre, post = files["pre"], files["post"]
    is_on = shows_smt(table, pre.events | post.events) if smt is None else smt
    for file in files.values():
        if lacking := file.lacking(table.top_events(is_on)):
            raise UsageError(
                f"{file.path} lacks {lacking}, which Top-Down needs with SMT {'on' if is_on else 'off'}. "
                f"`patchwatt topdown --events` lists what to count. {_OTHER_CPUS if table is skylake() else ''}".strip()
            )
    used = set(table.events(is_on)) & pre.events & post.events
    user_only = {event in file.user_only for file in files.values() for event in used}
    if len(user_only) > 1:
        raise UsageError("Some events count user space alone (:u) and others the kernel too. Count all alike.")
    counts = pd.DataFrame(
        {"side": side, "boot": number, "pass": 1, "event": event, "value": value, "work": 1}
        for side, file in files.items()
        for number, run in enumerate(file.runs)
        for event, value in run.items()
    )
    found = top_down(About(f"{pre.path} against {post.path}"), counts, table, smt=is_on)
    return replace(found, warnings=[*_on_files(files, used), *_on_smt(table, found, is_guess=smt is None)])


def of_stored(db: Database, name: str, benchmarks: Sequence[str], table: Table, smt: bool | None) -> list[TopDown]:
    """A measured guest has its core to itself, so by default the formulas without SMT hold."""
    parts = list(by_benchmark(db, comparison_called(db, name)))
    if not parts:
        raise UsageError(f"{name} has no stored counters. They are taken on hardware, as the setting `counters` says.")
    counted = sorted({str(about.benchmark) for about, _ in parts})
    if unknown := [each for each in benchmarks if each not in counted]:
        raise UsageError(f"{name} has no counters for {unknown[0]}, only for {', '.join(counted)}.")
    found: list[TopDown] = []
    refusals = []
    for about, counts in parts:
        if about.benchmark in (benchmarks or counted):
            try:
                found.append(top_down(about, counts, table, smt=bool(smt)))
            except UsageError as error:
                refusals.append(f"{about.benchmark} on {about.host_cpu or 'an unknown CPU'}: {error}")
    if not found:
        raise UsageError(f"{refusals[0]} {_OTHER_CPUS if table is skylake() else ''}".strip())
    return found


def _on_files(files: Mapping[Side, RunsFile], used: set[str]) -> Iterator[str]:
    if multiplexed := used & (files["pre"].multiplexed | files["post"].multiplexed):
        yield f"{len(multiplexed)} of the events were multiplexed, so their counts are perf's estimates."
    if used & files["pre"].user_only:
        yield "Only user space was counted (:u), which hides the kernel's own cost."


def _on_smt(table: Table, found: TopDown, *, is_guess: bool) -> Iterator[str]:
    if not is_guess or table.events(True) == table.events(False):
        return
    if found.smt:
        yield "SMT is taken as on, by the events. If one thread was counted and had its core to itself, give --smt off."
    else:
        yield "SMT is taken as off, by the events. If threads shared cores, count those of `--events --smt on`."
