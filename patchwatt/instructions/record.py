"""Counting one kernel's instructions for several start states and benchmarks, side by side."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache

from patchwatt.artifacts import Artifacts
from patchwatt.instructions.emulation import Emulation
from patchwatt.instructions.states import StartState
from patchwatt.instructions.tally import Tally
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.coverage import Coverage
from patchwatt.prefilter.elf import vmlinux_of
from patchwatt.prefilter.modules import modules_of
from patchwatt.prefilter.session import BenchmarkFailedError
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings
from patchwatt.suite.benchmark import Benchmark

_ACTIVITY = "counting instructions"


def record_instructions(
    settings: Settings,
    artifacts: Artifacts,
    kernel: Kernel,
    options: str,
    wanted: Sequence[tuple[StartState, Benchmark]],
    progress: Progress = silent,
    modules: Mapping[str, Collection[str]] | None = None,
) -> dict[tuple[str, str], Coverage]:
    """Tallies, by state and benchmark. Each has a boot of its own, so none depends on what else is wanted.

    `modules` are those that each benchmark may load.
    """
    if not wanted:
        return {}
    progress(_ACTIVITY, 0, len(wanted))
    emulation, vmlinux = Emulation(settings, artifacts, kernel, options), vmlinux_of(artifacts, kernel)
    linked = cache(modules_of(artifacts, kernel).linked)
    recorded = {}
    pool = ThreadPoolExecutor(settings.build_jobs)
    try:
        keys = {
            pool.submit(emulation.count, state, each, (modules or {}).get(each.name, ())): (state.name, each.name)
            for state, each in wanted
        }
        for done, future in enumerate(as_completed(keys), 1):
            try:
                window = future.result()
            except BenchmarkFailedError as failure:
                recorded[keys[future]] = Coverage(None, str(failure))
            else:
                tally = Tally.of(vmlinux, window.work, window.counts, linked)
                recorded[keys[future]] = Coverage(artifacts.add_bytes(tally.to_bytes()), None)
            progress(_ACTIVITY, done, len(wanted))
    finally:
        emulation.stop()
        pool.shutdown(cancel_futures=True)
    return {key: recorded[key] for key in keys.values()}
