"""Tier 2: changes to functions that no benchmark runs on the base release."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.change import FileChange
from patchwatt.kernel.config import Options
from patchwatt.kernel.repository import Repository
from patchwatt.prefilter.conditions import is_configured_out
from patchwatt.prefilter.counts import Integers
from patchwatt.prefilter.cpu_dependence import CPU_SPECIFIC_PATH
from patchwatt.prefilter.edited_functions import DoubtError, edits_of
from patchwatt.prefilter.heat_map import HeatMap, load_map
from patchwatt.prefilter.in_build import is_outside_build, options_of
from patchwatt.prefilter.outline import Item, outline
from patchwatt.prefilter.used_files import used_files_of

SAFETY_MARGIN = 5
"""A changed line may get this many times the hits of its function's hottest line on the base."""
_FUNCTIONS_NAMED = 3
_USER_PROGRAM = re.compile(r"tools/(?!(objtool|lib|include|arch|build|scripts|bpf)/)[^/]+/")
"""The excepted folders hold programs that the build runs on the kernel."""


@dataclass(frozen=True)
class Screening:
    benchmarks: tuple[str, ...]
    """Those that may execute the change. If there is none, the change is dropped."""
    reason: str


def screen(
    repository: Repository,
    artifacts: Artifacts,
    base_map: str,
    base_commit: str,
    pre_commit: str,
    change: Sequence[FileChange],
    threshold: int,
    post_commit: str,
) -> Screening:
    heat_map = load_map(artifacts, base_map)
    built = [f for f in change if not is_outside_build(repository, artifacts, heat_map.base, base_commit, f.path)]
    used = used_files_of(artifacts, heat_map.base)
    built = [file for file in built if file.path in used or not _USER_PROGRAM.match(file.path)]
    if change and not built:
        return Screening((), "no changed file is part of the kernel")
    try:
        for file in built:
            _require_mapped(heat_map, file)
        edits = {
            file.path: edits_of(
                file, _read(repository, pre_commit, file.path), _read(repository, post_commit, file.path)
            )
            for file in built
        }
        if not any(each.alters_code for each in edits.values()):
            raise DoubtError("no function changes, so the machine code may be the same")
        options = options_of(artifacts, heat_map.base.config)
        peaks = [
            (function.name, _peak(heat_map, options, path, function, _read(repository, base_commit, path)))
            for path, each in edits.items()
            for function in each.functions
        ]
    except DoubtError as doubt:
        every = (*heat_map.benchmarks, *heat_map.failed_benchmarks, *heat_map.skipped_benchmarks)
        return Screening(every, f"passed on, because {doubt}")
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
        reason = f"on the base release, the changed functions ({hottest} most) run in {', '.join(warm)}"
    else:
        names = list(dict.fromkeys(name for name, _ in peaks))
        listed = ", ".join(names[:_FUNCTIONS_NAMED]) + (", ..." if len(names) > _FUNCTIONS_NAMED else "")
        reason = f"on the base release, no benchmark runs {listed}" + (" often enough" if heat.any() else "")
    if heat_map.failed_benchmarks:
        reason += f"; {', '.join(heat_map.failed_benchmarks)} failed there, and so cannot be ruled out"
    if heat_map.skipped_benchmarks and not warm:
        reason += f"; this config cannot run {', '.join(heat_map.skipped_benchmarks)}"
    return Screening((*warm, *heat_map.failed_benchmarks), reason)


def _require_mapped(heat_map: HeatMap, file: FileChange) -> None:
    if file.status != "modified":
        raise DoubtError(f"{file.path} is {file.status}")
    if not file.path.endswith(".c"):
        raise DoubtError(f"{file.path} is not a .c file")
    if CPU_SPECIFIC_PATH.match(file.path):
        raise DoubtError(f"{file.path} holds code for particular CPUs")
    if file.path not in heat_map.files:
        raise DoubtError(f"the map lacks {file.path}")


def _peak(heat_map: HeatMap, options: Options, path: str, function: Item, base_source: bytes) -> Integers:
    """For each benchmark, the hits on the function's hottest line. It is found by its text, wherever it has moved."""
    twins = (
        item for item in outline(base_source) or () if (item.text, item.guards) == (function.text, function.guards)
    )
    lines = {line for item in twins for line in item.lines}
    if not lines:
        raise DoubtError(f"{function.name} has changed since the base release")
    file = heat_map.files[path]
    # Any other function without code may have been merged with its twin, or folded into its callers.
    if lines.isdisjoint(file.lines_with_code) and not is_configured_out(function.guards, options):
        raise DoubtError(f"the map lacks {function.name}")
    rows = [[0] * len(heat_map.benchmarks), *(file.hits[line] for line in lines & file.hits.keys())]
    return np.asarray(np.max(rows, axis=0), np.int64)


@lru_cache(maxsize=64)
def _read(repository: Repository, commit: str, path: str) -> bytes:
    return repository.read(commit, path) or b""
