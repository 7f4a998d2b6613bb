"""Tier 3, second half: how often each benchmark executes a change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.change import FileChange
from patchwatt.prefilter.changed_lines import breakpoints
from patchwatt.prefilter.counts import Counts, executed_by_any
from patchwatt.prefilter.coverage import Coverage, load_counts
from patchwatt.prefilter.cpu_dependence import CPU_SPECIFIC_PATH, code_behind_cpu_tests
from patchwatt.prefilter.difference import ChangedSymbol, CodeDifference
from patchwatt.prefilter.elf import vmlinux_of
from patchwatt.prefilter.line_table import line_tables_of
from patchwatt.prefilter.used_files import used_files_of

SideName = Literal["pre", "post"]


@dataclass(frozen=True)
class LineHits:
    path: str
    line: int
    side: SideName
    hits: int


@dataclass(frozen=True)
class Hits:
    benchmark: str
    line_hits: int | None
    """None if the benchmark failed."""
    code_hits: int | None
    selected: bool
    reason: str
    lines: tuple[LineHits, ...] = ()
    """The changed lines that ran."""


def count_hits(
    artifacts: Artifacts,
    pre: Kernel,
    post: Kernel,
    change: Sequence[FileChange],
    difference: CodeDifference,
    pre_coverage: Mapping[str, Coverage],
    post_coverage: Mapping[str, Coverage],
    threshold: int,
) -> list[Hits]:
    old = _Side("pre", artifacts, pre, pre_coverage, change, difference)
    new = _Side("post", artifacts, post, post_coverage, change, difference)
    used = used_files_of(artifacts, pre).keys() | used_files_of(artifacts, post).keys()
    doubts = [
        f"{file.path} holds code for particular CPUs, which the emulated one may not run"
        for file in change
        if file.path in used and CPU_SPECIFIC_PATH.match(file.path)
    ]
    hits = []
    for name in post_coverage:
        if name in old.counts and name in new.counts:
            hits.append(_judge(name, old, new, difference, [*doubts, *difference.doubts], threshold))
        else:
            side, failed = ("post", post_coverage[name]) if name in old.counts else ("pre", pre_coverage[name])
            hits.append(Hits(name, None, None, False, f"failed on the {side} kernel: {failed.problem}"))
    return hits


class _Side:
    def __init__(
        self,
        name: SideName,
        artifacts: Artifacts,
        kernel: Kernel,
        coverage: Mapping[str, Coverage],
        change: Sequence[FileChange],
        difference: CodeDifference,
    ) -> None:
        self._name, self._change, self._difference = name, change, difference
        self._vmlinux = vmlinux_of(artifacts, kernel)
        self.counts = load_counts(artifacts, coverage)
        self._ran = executed_by_any(self.counts.values()).__contains__
        tables = line_tables_of(self._vmlinux)
        self._breakpoints = {
            file.path: breakpoints(tables, file.path, file.pre_lines if name == "pre" else file.post_lines, self._ran)
            for file in change
        }

    def hits_by_hunk(self, benchmark: str) -> list[int]:
        totals = []
        for file in self._change:
            for hunk in file.hunks:
                is_pre = self._name == "pre"
                start, count = (hunk.pre_start, hunk.pre_count) if is_pre else (hunk.post_start, hunk.post_count)
                stops = (self._breakpoints[file.path].get(line, ()) for line in range(start, start + count))
                totals.append(self.counts[benchmark].total({address for each in stops for address in each}))
        return totals

    def lines(self, benchmark: str) -> Iterable[LineHits]:
        for path, lines in self._breakpoints.items():
            for line, addresses in lines.items():
                if hits := self.counts[benchmark].total(addresses):
                    yield LineHits(path, line, self._name, hits)

    def cpu_test_hits(self, benchmark: str) -> int:
        """How often the busiest CPU test that keeps changed code from running is made."""
        return max((self.counts[benchmark].total([test]) for test in self._cpu_tests), default=0)

    @cached_property
    def _cpu_tests(self) -> set[int]:
        spots = (spot for symbol in (*self._difference.functions, *self._difference.data) for spot in symbol.spots)
        changed = {address for spot in spots for address in (spot.pre if self._name == "pre" else spot.post)}
        changed.update(*(addresses for lines in self._breakpoints.values() for addresses in lines.values()))
        behind = code_behind_cpu_tests(self._vmlinux, self._ran)
        return {test for address in changed for test in behind.get(address, ())}


def _judge(name: str, old: _Side, new: _Side, difference: CodeDifference, doubts: list[str], threshold: int) -> Hits:
    # A replaced line is on both sides, and counts once.
    line_hits = sum(map(max, old.hits_by_hunk(name), new.hits_by_hunk(name)))
    by_symbol = [
        (_busiest_spot(symbol, old.counts[name], new.counts[name]), symbol.name)
        for symbol in (*difference.functions, *difference.data)
    ]
    code_hits = sum(hits for hits, _ in by_symbol)
    selected = True
    if line_hits >= threshold:
        reason = f"{line_hits:,} hits on changed lines"
    elif code_hits >= threshold:
        reason = f"{code_hits:,} hits on changed machine code, most of them through {max(by_symbol)[1]}"
    elif doubts:
        reason = f"kept in doubt: {doubts[0]}"
    elif (tests := max(old.cpu_test_hits(name), new.cpu_test_hits(name))) >= threshold:
        reason = f"changed code runs only on other CPUs than the emulated one, behind a test made {tests:,} times"
    else:
        selected = False
        reason = f"{line_hits:,} hits on changed lines and {code_hits:,} on changed machine code, under {threshold:,}"
    return Hits(name, line_hits, code_hits, selected, reason, (*old.lines(name), *new.lines(name)))


def _busiest_spot(symbol: ChangedSymbol, pre: Counts, post: Counts) -> int:
    return max((abs(post.total(spot.post) - pre.total(spot.pre)) for spot in symbol.spots), default=0)
