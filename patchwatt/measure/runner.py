"""Boots each side in turn until every benchmark's answer is known."""

from collections.abc import Mapping, Sequence

from patchwatt.machines.variant import Variant
from patchwatt.measure.order import sides_in_order
from patchwatt.measure.rig import Bench, Rig
from patchwatt.measure.sample import DISTURBED, SKIPPED, Sample
from patchwatt.measure.tally import Tally
from patchwatt.progress import Progress
from patchwatt.sides import Side
from patchwatt.suite.benchmark import Benchmark


def measure_pairs(
    rig: Rig,
    variants: Mapping[Side, Variant],
    benchmarks: Sequence[Benchmark],
    layout: str | None,
    seed: str,
    tally: Tally,
    progress: Progress,
) -> None:
    """Fills in the runs that the tally lacks. Each sample is kept at once."""
    rule = tally.rule
    for block in range(1, rule.cap + 1):
        benchmarks = [each for each in benchmarks if tally.needs(each.name, block)]
        next_look = min(look for look in rule.design.looks if look >= block)
        for done, side in enumerate(sides_in_order(seed, block), 2 * (block - 1)):
            while missing := [each for each in benchmarks if tally.is_missing(each.name, side, block)]:
                progress(f"measuring boots{f' with layout {layout}' if layout else ''}", done, 2 * next_look)
                with rig.booted(side, variants[side]) as bench:
                    for benchmark in missing:
                        sample = _sample(rig, bench, benchmark, layout, block, tally)
                        rig.keep(sample)
                        tally.add(sample)


def _sample(rig: Rig, bench: Bench, benchmark: Benchmark, layout: str | None, block: int, tally: Tally) -> Sample:
    bench.warm_up(benchmark)
    metered = bench.metered(benchmark, benchmark.work)
    reading, run = metered.reading, metered.run
    invalid = SKIPPED + run.skipped if run.skipped else run.problem
    if not invalid and metered.disturbances and rig.policy.repeats is not None:
        invalid = DISTURBED + "; ".join(metered.disturbances)
    domains = reading.domains if reading else {}
    return Sample(
        setting_id=rig.setting_of(benchmark, layout).id,
        benchmark=benchmark.name,
        side=bench.record.side,
        kernel_id=bench.record.kernel_id,
        block=block,
        boot=bench.record.id,
        design=tally.rule.design.name,
        seconds=reading.seconds if reading else None,
        joules=reading.joules if reading else None,
        energy_missing=reading.missing if reading else "the benchmark did not start",
        core_joules=domains.get("core"),
        dram_joules=domains.get("dram"),
        wall_joules=domains.get("wall"),
        power_trace=list(reading.trace) if reading and reading.trace else None,
        work=run.work,
        invalid=invalid,
        disturbances=metered.disturbances,
    )
