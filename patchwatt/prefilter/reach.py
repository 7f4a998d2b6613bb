"""How much of a kernel the benchmarks execute, by benchmark and by subsystem."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from patchwatt.prefilter.heat_map import HeatMap


@dataclass(frozen=True)
class Subsystem:
    name: str
    lines: int
    executed: int
    benchmarks: tuple[str, ...]
    """Those that execute any of it, the one that executes most first."""


@dataclass(frozen=True)
class Reach:
    """In lines of C files that have code in this build."""

    lines: int
    executed: int
    by_benchmark: dict[str, int]
    subsystems: list[Subsystem]
    """The largest first."""


def reach_of(heat_map: HeatMap, threshold: int) -> Reach:
    """A line counts from `threshold` hits in a run. Below that, thousands are only the noise of starting a program."""
    lines: Counter[str] = Counter()
    executed: Counter[str] = Counter()
    by_benchmark: dict[str, Counter[str]] = defaultdict(Counter)
    for path, heat in heat_map.files.items():
        subsystem = subsystem_of(path)
        lines[subsystem] += len(heat.lines_with_code)
        for hits in heat.hits.values():
            names = [name for name, count in zip(heat_map.benchmarks, hits, strict=True) if count >= threshold]
            executed[subsystem] += bool(names)
            by_benchmark[subsystem].update(names)
    return Reach(
        lines.total(),
        executed.total(),
        {name: sum(each[name] for each in by_benchmark.values()) for name in heat_map.benchmarks},
        [
            Subsystem(name, size, executed[name], tuple(benchmark for benchmark, _ in by_benchmark[name].most_common()))
            for name, size in lines.most_common()
        ],
    )


def subsystem_of(path: str) -> str:
    """Such as mm, fs/ext4 or arch/x86/kvm."""
    folders = path.split("/")[:-1]
    return "/".join(folders[: 3 if path.startswith("arch/") else 2]) or "."
