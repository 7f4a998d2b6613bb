"""Gives each benchmark the work that this machine does in a run, found once and then fixed for every kernel."""

from collections.abc import Sequence
from functools import partial

from patchwatt.database import machines
from patchwatt.hashing import hash_of
from patchwatt.machines.variant import Variant
from patchwatt.measure.calibration import work_for
from patchwatt.measure.rig import Bench, Rig
from patchwatt.stages.context import Context
from patchwatt.suite.benchmark import Benchmark


def calibrated(context: Context, rig: Rig, variant: Variant, benchmarks: Sequence[Benchmark]) -> list[Benchmark]:
    """One that fails here keeps its declared work, and shows why when it is measured."""
    if (target := rig.policy.run_seconds) is None:
        return list(benchmarks)
    setting = rig.setting
    place = (setting.machine, setting.mode, setting.host_cpu, setting.guest_cpu, setting.guest_image, target)
    keys = {each.name: hash_of(place, each.version) for each in benchmarks}
    work = {name: machines.calibrated_work(context.db, key) for name, key in keys.items()}
    if missing := [each for each in benchmarks if not (work[each.name] or each.fixed_time)]:
        with rig.booted("pre", variant) as bench:
            for done, each in enumerate(missing):
                context.progress("calibrating the work", done, len(missing))
                if found := work_for(target, each.work, each.max_work, partial(_seconds_of, bench, each)):
                    machines.add_calibration(context.db, keys[each.name], setting.machine, each.name, target, found)
                    work[each.name] = found
    return [each.with_work(work[each.name] or each.work) for each in benchmarks]


def _seconds_of(bench: Bench, benchmark: Benchmark, work: int) -> float | None:
    metered = bench.metered(benchmark, work)
    return metered.reading.seconds if metered.reading and not metered.run.problem else None
