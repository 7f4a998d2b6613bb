"""Tier 2: changes to functions that no benchmark runs on the parent."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from patchwatt.estimate.counts import Integers
from patchwatt.estimate.heat_map import HeatMap
from patchwatt.estimate.prefilter.c_source import Item, Kind, is_configured_out, outline
from patchwatt.estimate.prefilter.cpu_dependence import CPU_SPECIFIC_PATH, CPU_TEST
from patchwatt.estimate.prefilter.in_build import USER_PROGRAM, ParentBuild
from patchwatt.kernel.change import FileChange
from patchwatt.kernel.config import Options

_HARMLESS = re.compile(
    r'# ?include ?[<"](?![^>"]*trace)[^>"]*\.h[>"]$'  # Tracing headers define code.
    r"|(EXPORT_SYMBOL\w*|MODULE_[A-Z_]+)\(.*\);$"
    r"|(?!typedef|.*__weak)[\w *]+[ *]_*[a-z]\w* ?\([^()=]*\);$"  # a prototype
    r"|(struct|union) \w+;$"
)
_DEFINITION = re.compile(r"# ?(define|undef) \w+")
_LOOP = re.compile(r"\b(for|while|goto)\b|for_?each")
SAFETY_MARGIN = 5
"""A changed line may get this many times the hits of its function's hottest line on the parent."""
_FUNCTIONS_NAMED = 3


class DoubtError(Exception):
    """The source does not tell which code a change affects."""


@dataclass(frozen=True)
class _Edits:
    functions: list[Item]
    """As they were before the change. New static functions run only through these."""
    alters_code: bool
    may_add_loop: bool


def _edits_of(file: FileChange, pre_source: bytes, post_source: bytes) -> _Edits:
    """The functions that an edit can affect, judged from the source alone."""
    pre, post = outline(pre_source), outline(post_source)
    if pre is None or post is None:
        raise DoubtError(f"the braces of {file.path} do not match")
    pre_texts, post_texts = {item.text for item in pre}, {item.text for item in post}
    old, new = _touched(pre, file.pre_lines, post_texts), _touched(post, file.post_lines, pre_texts)
    for item in (*old, *new):
        if item.kind is not Kind.FUNCTION and not _HARMLESS.match(item.text):
            raise DoubtError(f"{file.path} changes outside its functions, at line {item.lines[0]}")
        if CPU_TEST.search(item.text):
            raise DoubtError(f"{item.name} tests what the CPU has")
    old, new = ([item for item in items if item.kind is Kind.FUNCTION] for items in (old, new))
    if any(_DEFINITION.search(item.text) for item in (*old, *new)):
        raise DoubtError(f"a changed function of {file.path} defines a macro")
    for item in new:
        twins = (each for each in pre if each.text == item.text or (each in old and each.name == item.name))
        is_known = any(each.guards == item.guards for each in twins)
        if not (is_known or _is_new_helper(item, pre_source)):
            raise DoubtError(f"{item.name} is new, and may be called from elsewhere")
    commented = [item for item in pre if item not in old and any(item.text == each.text for each in new)]
    post_lines = post_source.split(b"\n")
    return _Edits(
        [*old, *commented],
        alters_code=any(item.text not in pre_texts & post_texts for item in (*old, *new)),
        may_add_loop=any(_LOOP.search(post_lines[line - 1].decode("latin-1")) for line in file.post_lines),
    )


def _touched(items: Sequence[Item], lines: Sequence[int], other_side: set[str]) -> list[Item]:
    # An item can also vanish untouched, into a comment.
    changed = set(lines)
    return [item for item in items if item.text not in other_side or not changed.isdisjoint(item.lines)]


def _is_new_helper(function: Item, pre_source: bytes) -> bool:
    is_static = "static" in function.text.partition(function.name)[0].split()
    return is_static and not re.search(rb"\b%b\b" % re.escape(function.name.encode("latin-1")), pre_source)


@dataclass(frozen=True)
class Screening:
    benchmarks: tuple[str, ...]
    """Those that may execute the change. If there is none, the change is dropped."""
    reason: str


def screen(
    build: ParentBuild, post: str, change: Sequence[FileChange], threshold: int, map_of_parent: Callable[[], HeatMap]
) -> Screening:
    """`build` is of the same kernel as the parent. Raises DoubtError, if possible before it asks for the map."""
    repository = build.repository
    built = [file for file in change if not build.may_be_unused(file.path)]
    built = [file for file in built if file.path in build.used or not USER_PROGRAM.match(file.path)]
    if not built:
        return Screening((), "no changed file is part of the kernel")
    for file in built:
        _require_plain_c(file)
    edits = {
        file.path: _edits_of(file, *(repository.read(commit, file.path) or b"" for commit in (build.parent, post)))
        for file in built
    }
    if not any(each.alters_code for each in edits.values()):
        raise DoubtError("no function changes, so the machine code may be the same")
    heat_map = map_of_parent()
    if unmapped := [path for path in edits if path not in heat_map.files]:
        raise DoubtError(f"the map lacks {unmapped[0]}")
    peaks = [
        (function.name, _peak(heat_map, build.options, path, function))
        for path, each in edits.items()
        for function in each.functions
    ]
    lines = sum(max(hunk.pre_count, hunk.post_count) for file in built for hunk in file.hunks)
    # A new loop can reach the threshold in a single call.
    hits_per_call = threshold if any(each.may_add_loop for each in edits.values()) else lines * SAFETY_MARGIN
    return _decide(heat_map, peaks, threshold / hits_per_call)


def _decide(heat_map: HeatMap, peaks: list[tuple[str, Integers]], enough: float) -> Screening:
    if not peaks:
        return Screening(tuple(heat_map.failed_benchmarks), "the change only adds static functions that nothing calls")
    heat = np.sum([peak for _, peak in peaks], axis=0)
    warm = [name for name, hits in zip(heat_map.benchmarks, heat, strict=True) if hits >= enough]
    if warm:
        hottest, _ = max(peaks, key=lambda named: int(named[1].sum()))
        reason = f"before the change, the changed functions ({hottest} most) run in {', '.join(warm)}"
    else:
        names = list(dict.fromkeys(name for name, _ in peaks))
        listed = ", ".join(names[:_FUNCTIONS_NAMED]) + (", ..." if len(names) > _FUNCTIONS_NAMED else "")
        reason = f"before the change, no benchmark runs {listed}" + (" often enough" if heat.any() else "")
    if heat_map.failed_benchmarks:
        reason += f"; {', '.join(heat_map.failed_benchmarks)} failed there, and so cannot be ruled out"
    if heat_map.skipped_benchmarks and not warm:
        reason += f"; this config cannot run {', '.join(heat_map.skipped_benchmarks)}"
    return Screening((*warm, *heat_map.failed_benchmarks), reason)


def _require_plain_c(file: FileChange) -> None:
    if file.status != "modified":
        raise DoubtError(f"{file.path} is {file.status}")
    if not file.path.endswith(".c"):
        raise DoubtError(f"{file.path} is not a .c file")
    if CPU_SPECIFIC_PATH.match(file.path):
        raise DoubtError(f"{file.path} holds code for particular CPUs")


def _peak(heat_map: HeatMap, options: Options, path: str, function: Item) -> Integers:
    """For each benchmark, the hits on the function's hottest line."""
    lines = set(function.lines)
    file = heat_map.files[path]
    # Any other function without code may have been merged with its twin, or folded into its callers.
    if lines.isdisjoint(file.lines_with_code) and not is_configured_out(function.guards, options):
        raise DoubtError(f"the map lacks {function.name}")
    rows = [[0] * len(heat_map.benchmarks), *(file.hits[line] for line in lines & file.hits.keys())]
    return np.asarray(np.max(rows, axis=0), np.int64)
