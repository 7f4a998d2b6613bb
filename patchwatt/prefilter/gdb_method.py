"""The paper's prefilter: a gdb breakpoint on each changed line, and a count of its hits under each benchmark."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.change import FileChange
from patchwatt.prefilter.counts import LOW_32
from patchwatt.prefilter.elf import Vmlinux, vmlinux_of
from patchwatt.prefilter.function_diff import CodeDifference
from patchwatt.prefilter.gdb import (
    Breakpoint,
    DebuggedGuest,
    NotRunError,
    TooHotError,
    debugged_guest,
    emulated_guest,
    find_breakpoints,
)
from patchwatt.prefilter.line_table import breakpoints as stops_of
from patchwatt.prefilter.line_table import line_tables_of
from patchwatt.prefilter.results import Hits, LineHits
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings
from patchwatt.sides import SIDES, Side, blaming
from patchwatt.suite.benchmark import Benchmark


@dataclass
class _Findings:
    """Of one benchmark, on the sides so far."""

    lines: list[LineHits] = field(default_factory=list)
    is_cut_short: bool = False
    doubt: str | None = None
    absent: Hits | None = None

    @property
    def is_decided(self) -> bool:
        return bool(self.is_cut_short or self.doubt or self.absent)


def count_with_gdb(
    settings: Settings,
    artifacts: Artifacts,
    kernels: Mapping[Side, Kernel],
    options: Mapping[Side, str],
    change: Sequence[FileChange],
    benchmarks: Sequence[Benchmark],
    threshold: int,
    progress: Progress = silent,
    difference: CodeDifference | None = None,
) -> list[Hits]:
    """Added lines count on the post kernel and deleted ones on the pre kernel. The caller holds the machine lock.

    Where `difference` shows changed code that no breakpoint watches, no benchmark is dropped.
    """
    findings = {benchmark.name: _Findings() for benchmark in benchmarks}
    watched: set[str] = set()
    for side in ("post", "pre"):
        if not (undecided := [each for each in benchmarks if not findings[each.name].is_decided]):
            break
        progress(f"setting breakpoints in the {side} kernel")
        if breakpoints := breakpoints_of(artifacts, kernels[side], side, change):
            addresses = (address for each in breakpoints for address in each.addresses)
            watched |= _functions_at(vmlinux_of(artifacts, kernels[side]), addresses)
            with blaming(side), debugged_guest(settings, artifacts, kernels[side], options[side], breakpoints) as guest:
                for done, benchmark in enumerate(undecided):
                    progress(f"counting {benchmark.name}'s hits with gdb on the {side} kernel", done, len(undecided))
                    _count(guest, side, benchmark, threshold, findings[benchmark.name])
    unwatched = sorted(_changed_code(artifacts, kernels, difference or CodeDifference()) - watched)
    return [_judge(name, found, change, threshold, bool(watched), unwatched) for name, found in findings.items()]


def check_that_both_boot(
    settings: Settings, artifacts: Artifacts, kernels: Mapping[Side, Kernel], options: Mapping[Side, str]
) -> None:
    for side in SIDES:
        with blaming(side), emulated_guest(settings, artifacts, kernels[side], options[side]):
            pass


def breakpoints_of(artifacts: Artifacts, kernel: Kernel, side: Side, change: Sequence[FileChange]) -> list[Breakpoint]:
    changed = {file.path: file.pre_lines if side == "pre" else file.post_lines for file in change}
    lines = {path: numbers for path, numbers in changed.items() if numbers}
    vmlinux = vmlinux_of(artifacts, kernel)
    found = find_breakpoints(vmlinux.path, lines) if lines else []
    # The code of an inlined call belongs to the callee's lines, so the call is counted on the statement after it.
    for path, numbers in lines.items():
        own = {each.line for each in found if each.path == path}
        for line, stops in stops_of(line_tables_of(vmlinux), path, numbers, lambda _: True).items():
            addresses = {vmlinux.code_start & ~LOW_32 | stop for stop in stops}
            if line not in own and all(addresses.isdisjoint(each.addresses) for each in found):
                found.append(Breakpoint(path, line, tuple(sorted(addresses))))
    return found


def _changed_code(artifacts: Artifacts, kernels: Mapping[Side, Kernel], difference: CodeDifference) -> set[str]:
    spots = [spot for symbol in (*difference.functions, *difference.data) for spot in symbol.spots]
    pre = _functions_at(vmlinux_of(artifacts, kernels["pre"]), (at for spot in spots for at in spot.pre))
    post = _functions_at(vmlinux_of(artifacts, kernels["post"]), (at for spot in spots for at in spot.post))
    return pre | post | {"code whose use cannot be traced" for _ in difference.doubts}


def _functions_at(vmlinux: Vmlinux, addresses: Iterable[int]) -> set[str]:
    return {symbol.name.partition(".")[0] for at in addresses if (symbol := vmlinux.symbol_at(at & LOW_32))}


def _count(guest: DebuggedGuest, side: Side, benchmark: Benchmark, threshold: int, found: _Findings) -> None:
    try:
        net = guest.net_hits(benchmark, threshold)
    except NotRunError as error:
        found.absent = Hits.absent(benchmark.name, side, error.why.problem, is_skipped=error.why.is_skipped)
    except TooHotError as doubt:
        found.doubt = str(doubt)
    else:
        counted = zip(guest.breakpoints, net.hits, strict=True)
        found.lines += [LineHits(each.path, each.line, side, hits) for each, hits in counted if hits]
        found.is_cut_short = net.is_cut_short


def _judge(
    name: str,
    found: _Findings,
    change: Sequence[FileChange],
    threshold: int,
    has_breakpoints: bool,
    unwatched: Sequence[str],
) -> Hits:
    if found.absent:
        return found.absent
    if found.doubt:
        return Hits(name, None, None, True, f"kept in doubt: {found.doubt}")
    total = _total(found.lines, change)
    if found.is_cut_short:
        reason = f"at least {total:,} hits on changed lines (a lower bound: gdb stopped counting there)"
    elif total >= threshold:
        reason = f"{total:,} hits on changed lines"
    elif unwatched:
        reason = f"kept in doubt: {unwatched[0]} differs, and gdb had no breakpoint to set there"
        return Hits(name, total if has_breakpoints else None, None, True, reason, tuple(found.lines))
    elif has_breakpoints:
        reason = f"{total:,} hits on changed lines, under {threshold:,}"
    else:
        reason = "no changed line has code of its own, so gdb had no breakpoint to set"
    return Hits(name, total, None, total >= threshold, reason, tuple(found.lines))


def _total(lines: Sequence[LineHits], change: Sequence[FileChange]) -> int:
    """A replaced line is on both sides, and counts once."""

    def hits_in(path: str, side: Side, start: int, count: int) -> int:
        return sum(
            each.hits for each in lines if (each.path, each.side) == (path, side) and 0 <= each.line - start < count
        )

    return sum(
        max(
            hits_in(file.path, "pre", hunk.pre_start, hunk.pre_count),
            hits_in(file.path, "post", hunk.post_start, hunk.post_count),
        )
        for file in change
        for hunk in file.hunks
    )
