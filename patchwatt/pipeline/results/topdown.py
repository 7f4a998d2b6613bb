"""Top-Down from two `perf stat` files, or from a comparison's stored counters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from patchwatt.analysis.papers.formulas import Table, skylake
from patchwatt.analysis.papers.stat_file import RunsFile
from patchwatt.analysis.papers.topdown import TopDown, shows_smt, top_down
from patchwatt.analysis.results import About
from patchwatt.base.comparison import Side
from patchwatt.base.errors import UsageError
from patchwatt.pipeline.database.connection import Database
from patchwatt.pipeline.results.counters import by_benchmark, comparison_called

_OTHER_CPUS = (
    "The built-in formulas hold for Skylake to Comet Lake alone. For another CPU, give its own with --formulas."
)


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
