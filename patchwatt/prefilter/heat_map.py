"""How often each benchmark runs each line of a base release's C files."""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydantic import TypeAdapter

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.counts import Counts, Integers, executed_by_any
from patchwatt.prefilter.coverage import Coverage, load_counts
from patchwatt.prefilter.cpu_dependence import code_behind_cpu_tests
from patchwatt.prefilter.elf import Vmlinux, vmlinux_of
from patchwatt.prefilter.line_table import LineTables
from patchwatt.prefilter.modules import counts_in, modules_of


@dataclass(frozen=True)
class FileHeat:
    lines_with_code: list[int]
    hits: dict[int, list[int]]
    """For each line that ran, in the order of the map's benchmarks."""


@dataclass(frozen=True)
class HeatMap:
    base: Kernel
    benchmarks: list[str]
    failed_benchmarks: list[str]
    skipped_benchmarks: list[str]
    """The base lacks a feature that they need."""
    files: dict[str, FileHeat]


_FORMAT = TypeAdapter(HeatMap)


def store_map(artifacts: Artifacts, base: Kernel, coverage: Mapping[str, Coverage]) -> str:
    counts = load_counts(artifacts, coverage)
    skipped = [name for name, each in coverage.items() if each.is_skipped]
    failed = [name for name in coverage if name not in counts and name not in skipped]
    heat_map = HeatMap(base, list(counts), failed, skipped, _files(artifacts, base, list(counts.values())))
    return artifacts.add_bytes(zlib.compress(_FORMAT.dump_json(heat_map)))


@lru_cache(maxsize=4)
def load_map(artifacts: Artifacts, digest: str) -> HeatMap:
    return _FORMAT.validate_json(zlib.decompress(artifacts.path(digest).read_bytes()))


def _files(artifacts: Artifacts, base: Kernel, counts: list[Counts]) -> dict[str, FileHeat]:
    files, modules = _files_in(vmlinux_of(artifacts, base), counts), modules_of(artifacts, base)
    uncounted: set[str] = set()
    for name in modules.names:
        module = modules.linked(name)
        inside = _files_in(module, [counts_in(module, each.modules.get(name, {}), each) for each in counts])
        files |= {path: _added(files[path], heat) if path in files else heat for path, heat in inside.items()}
        if any(each.modules.get(name) == {} for each in counts):  # Loaded, at an unknown address.
            uncounted.update(inside)
    return {path: heat for path, heat in files.items() if path not in uncounted}


def _added(one: FileHeat, other: FileHeat) -> FileHeat:
    """A C file can be compiled into several programs."""
    shared = {line: np.add(one.hits[line], other.hits[line]).tolist() for line in one.hits.keys() & other.hits.keys()}
    return FileHeat(sorted({*one.lines_with_code, *other.lines_with_code}), one.hits | other.hits | shared)


def _files_in(vmlinux: Vmlinux, counts: list[Counts]) -> dict[str, FileHeat]:
    if not vmlinux.raw_section(".debug_line"):
        return {}
    heat, tables = _heat_by_address(vmlinux, counts), LineTables(vmlinux)
    addresses: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for unit in tables.units:
        for address, path, line, is_statement in tables.decode(unit):
            if is_statement and path.endswith(".c"):
                addresses[path][line].add(address)
    files = {}
    for path, lines in addresses.items():
        ran = {line: [heat[each] for each in stops if each in heat] for line, stops in lines.items()}
        hits = {line: np.sum(rows, axis=0).tolist() for line, rows in ran.items() if rows}
        files[path] = FileHeat(sorted(lines), hits)
    return files


def _heat_by_address(vmlinux: Vmlinux, counts: list[Counts]) -> dict[int, Integers]:
    """Code behind a CPU test is as hot as the test. A count below zero is noise, which could as well be above."""
    ran = sorted(executed_by_any(counts))
    if not ran:
        return {}
    table = np.abs([each.each(np.array(ran, np.int64)) for each in counts]).T
    heat = dict(zip(ran, table, strict=True))
    behind = code_behind_cpu_tests(vmlinux, heat.__contains__)
    return heat | {address: np.max([heat[test] for test in tests], axis=0) for address, tests in behind.items()}
