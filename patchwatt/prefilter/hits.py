"""Tier 3, second half: how often each benchmark executes a change."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.built import Kernel, used_files_of
from patchwatt.kernel.change import FileChange
from patchwatt.prefilter.counts import Counts, executed_by_any
from patchwatt.prefilter.coverage import NO_WORK, Coverage, load_counts
from patchwatt.prefilter.cpu_dependence import CPU_SPECIFIC_PATH, code_behind_cpu_tests
from patchwatt.prefilter.elf import Vmlinux, vmlinux_of
from patchwatt.prefilter.function_diff import ChangedSymbol, CodeDifference
from patchwatt.prefilter.line_table import breakpoints, line_tables_of
from patchwatt.prefilter.modules import counts_in, modules_of
from patchwatt.sides import Side

UNSTEADY_MARGIN = 4
"""Code that runs less than once per unit of work follows the host's timing. One line had 65 to 204 hits in 5 runs."""


@dataclass(frozen=True)
class LineHits:
    path: str
    line: int
    side: Side
    hits: int


@dataclass(frozen=True)
class Hits:
    benchmark: str
    line_hits: int | None
    """None if the benchmark was not counted."""
    code_hits: int | None
    selected: bool
    reason: str
    lines: tuple[LineHits, ...] = ()
    """The changed lines that ran."""

    @classmethod
    def absent(cls, benchmark: str, side: Side, problem: str | None, *, is_skipped: bool) -> "Hits":
        return cls(
            benchmark, None, None, False, f"{'skipped' if is_skipped else 'failed'} on the {side} kernel: {problem}"
        )

    @property
    def has_failed(self) -> bool:
        return self.reason.startswith("failed")


def count_hits(
    artifacts: Artifacts,
    pre: Kernel,
    post: Kernel,
    change: Sequence[FileChange],
    difference: CodeDifference,
    pre_coverage: Mapping[str, Coverage],
    post_coverage: Mapping[str, Coverage],
    threshold: int,
    work: Mapping[str, int],
) -> list[Hits]:
    """`work` is what each benchmark declares."""
    old_counts, new_counts = load_counts(artifacts, pre_coverage), load_counts(artifacts, post_coverage)
    old = _programs("pre", artifacts, pre, old_counts, change, difference)
    new = _programs("post", artifacts, post, new_counts, change, difference)
    used = used_files_of(artifacts, pre).keys() | used_files_of(artifacts, post).keys()
    doubts = [
        f"{file.path} holds code for particular CPUs, which the emulated one may not run"
        for file in change
        if file.path in used and CPU_SPECIFIC_PATH.match(file.path)
    ]
    hits = []
    for name in post_coverage:
        if name in old_counts and name in new_counts:
            about_modules = _doubts_about_modules(difference, old_counts[name], new_counts[name])
            hits.append(_judge(name, old, new, [*doubts, *difference.doubts, *about_modules], threshold, work[name]))
        else:
            side: Side = "post" if name in old_counts else "pre"
            lacking = (post_coverage if side == "post" else pre_coverage)[name]
            hits.append(Hits.absent(name, side, lacking.problem, is_skipped=lacking.is_skipped))
    return hits


def _doubts_about_modules(difference: CodeDifference, pre: Counts, post: Counts) -> Iterator[str]:
    """A module that the benchmark leaves unloaded on both sides raises none, whatever changed in it."""
    for name in sorted(pre.modules.keys() ^ post.modules.keys()):
        yield f"only one kernel loads the module {name}"
    for name in sorted(difference.modules.keys() & pre.modules.keys() & post.modules.keys()):
        if not (pre.modules[name] and post.modules[name]):
            yield f"the module {name} differs, and the guest does not tell where it is loaded (CONFIG_KALLSYMS)"
        yield from (f"in the module {name}, {doubt}" for doubt in difference.modules[name].doubts)


def _programs(
    side: Side,
    artifacts: Artifacts,
    kernel: Kernel,
    counts: Mapping[str, Counts],
    change: Sequence[FileChange],
    difference: CodeDifference,
) -> dict[str, "_Program"]:
    """vmlinux, and each module that some benchmark loads."""
    programs = {"vmlinux": _Program(side, vmlinux_of(artifacts, kernel), counts, change, difference)}
    modules = modules_of(artifacts, kernel)
    for name in sorted({name for each in counts.values() for name in each.modules}):
        module = modules.linked(name)
        inside = {benchmark: counts_in(module, each.modules.get(name, {}), each) for benchmark, each in counts.items()}
        programs[name] = _Program(side, module, inside, change, difference.modules.get(name, CodeDifference()))
    return programs


class _Program:
    """vmlinux or a module, on one side."""

    def __init__(
        self,
        side: Side,
        vmlinux: Vmlinux,
        counts: Mapping[str, Counts],
        change: Sequence[FileChange],
        difference: CodeDifference,
    ) -> None:
        self._side, self._vmlinux, self._change = side, vmlinux, change
        self.counts, self.changed = counts, (*difference.functions, *difference.data)
        self._ran = executed_by_any(self.counts.values()).__contains__
        tables = line_tables_of(self._vmlinux)
        self._breakpoints = {
            file.path: breakpoints(tables, file.path, file.pre_lines if side == "pre" else file.post_lines, self._ran)
            for file in change
        }

    def hits_by_hunk(self, benchmark: str) -> list[int]:
        totals = []
        for file in self._change:
            for hunk in file.hunks:
                is_pre = self._side == "pre"
                start, count = (hunk.pre_start, hunk.pre_count) if is_pre else (hunk.post_start, hunk.post_count)
                stops = (self._breakpoints[file.path].get(line, ()) for line in range(start, start + count))
                totals.append(self.counts[benchmark].total({address for each in stops for address in each}))
        return totals

    def lines(self, benchmark: str) -> Iterable[LineHits]:
        for path, lines in self._breakpoints.items():
            for line, addresses in lines.items():
                if hits := self.counts[benchmark].total(addresses):
                    yield LineHits(path, line, self._side, hits)

    def cpu_test_hits(self, benchmark: str) -> int:
        """How often the busiest CPU test that keeps changed code from running is made."""
        return max((self.counts[benchmark].total([test]) for test in self._cpu_tests), default=0)

    @cached_property
    def _cpu_tests(self) -> set[int]:
        spots = (spot for symbol in self.changed for spot in symbol.spots)
        changed = {address for spot in spots for address in (spot.pre if self._side == "pre" else spot.post)}
        changed.update(*(addresses for lines in self._breakpoints.values() for addresses in lines.values()))
        behind = code_behind_cpu_tests(self._vmlinux, self._ran)
        return {test for address in changed for test in behind.get(address, ())}


def _judge(
    name: str, old: dict[str, _Program], new: dict[str, _Program], doubts: list[str], threshold: int, work: int
) -> Hits:
    programs = (*old.values(), *new.values())
    by_hunk = [map(sum, zip(*(each.hits_by_hunk(name) for each in side.values()), strict=True)) for side in (old, new)]
    line_hits = sum(map(max, *by_hunk))  # A replaced line is on both sides, and counts once.
    by_symbol = [
        (_busiest_spot(symbol, old[program].counts[name], new[program].counts[name]), symbol.name)
        for program in old.keys() & new.keys()
        for symbol in new[program].changed
    ]
    code_hits = sum(hits for hits, _ in by_symbol)
    selected = True
    if line_hits >= threshold:
        reason = f"{line_hits:,} hits on changed lines"
    elif code_hits >= threshold:
        reason = f"{code_hits:,} hits on changed machine code, most of them through {max(by_symbol)[1]}"
    elif doubts:
        reason = f"kept in doubt: {doubts[0]}"
    elif near := [each for each in (line_hits, code_hits) if _may_reach(threshold, each, work)]:
        reason = f"kept in doubt: its {max(near):,} hits depend on timing, and another run may have {threshold:,}"
    elif (tests := max(each.cpu_test_hits(name) for each in programs)) >= threshold:
        reason = f"changed code runs only on other CPUs than the emulated one, behind a test made {tests:,} times"
    else:
        selected = False
        reason = f"{line_hits:,} hits on changed lines and {code_hits:,} on changed machine code, under {threshold:,}"
    lines: Counter[tuple[str, int, Side]] = Counter()
    for line in (line for each in programs for line in each.lines(name)):
        lines[line.path, line.line, line.side] += line.hits
    return Hits(name, line_hits, code_hits, selected, reason, tuple(LineHits(*at, hits) for at, hits in lines.items()))


def _may_reach(threshold: int, hits: int, work: int) -> bool:
    is_unsteady = hits < work or work == NO_WORK
    return is_unsteady and hits * UNSTEADY_MARGIN >= threshold


def _busiest_spot(symbol: ChangedSymbol, pre: Counts, post: Counts) -> int:
    return max((abs(post.total(spot.post) - pre.total(spot.pre)) for spot in symbol.spots), default=0)
