"""Runs under perf. They are apart from the timed ones, which counting would disturb."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from patchwatt.counters.events import is_the_kernels
from patchwatt.counters.inside import counting_inside
from patchwatt.counters.perf import counting
from patchwatt.machines.variant import Variant
from patchwatt.measure.order import sides_in_order
from patchwatt.measure.rig import Bench, Rig
from patchwatt.measure.sample import Count
from patchwatt.progress import Progress
from patchwatt.sides import Side
from patchwatt.suite.benchmark import Benchmark

Place = tuple[str, Side, int, int]
"""Benchmark, side, block and pass."""


def count_pairs(
    rig: Rig,
    variants: Mapping[Side, Variant],
    benchmarks: Sequence[Benchmark],
    passes: Sequence[tuple[str, ...]],
    pairs: int,
    taken: Collection[Place],
    progress: Progress,
) -> None:
    boots = [(block, side) for block in range(1, pairs + 1) for side in sides_in_order("counters", block)]
    for done, (block, side) in enumerate(boots):
        runs = product(benchmarks, enumerate(passes, 1))
        if missing := [(each, one) for each, one in runs if (each.name, side, block, one[0]) not in taken]:
            progress("counting events", done, len(boots))
            with rig.booted(side, variants[side]) as bench:
                for benchmark, (number, events) in missing:
                    bench.warm_up(benchmark)
                    rig.keep(*counts_of_a_run(rig, bench, benchmark, block, number, events))


def counts_of_a_run(
    rig: Rig, bench: Bench, benchmark: Benchmark, block: int, number: int, events: tuple[str, ...]
) -> Iterator[Count]:
    boot, is_guest, edges = bench.boot, rig.machine.mode == "kvm", []
    cpu = None if boot.qemu_pid else rig.cores.guest
    with counting(boot.host, events, pid=boot.qemu_pid, cpu=cpu, guest_only=is_guest) as counters:

        def start() -> None:
            counters.start()
            edges.append(time.perf_counter())

        def stop() -> None:
            edges.append(time.perf_counter())
            counters.stop()

        run = boot.guest.run(benchmark, benchmark.work, start, stop)
    counts, absent, problem = counters.counts, counters.absent, run.skipped or run.problem
    if is_guest and any(map(is_the_kernels, events)):
        with counting_inside(boot.guest) as inside:
            again = boot.guest.run(benchmark, benchmark.work)
        counts, absent, problem = counts | inside.counts, absent | inside.absent, problem or again.problem
    for event in events:
        value = None if problem else counts.get(event)
        yield Count(
            setting_id=rig.setting_of(benchmark).id,
            benchmark=benchmark.name,
            side=bench.record.side,
            block=block,
            boot=bench.record.id,
            pass_number=number,
            event=event,
            value=value,
            absent=problem or absent[event] if value is None else None,
            work=run.work,
            seconds=edges[1] - edges[0] if edges else None,
        )
