"""What each benchmark's declared work executes in one kernel."""

import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from queue import SimpleQueue

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from patchwatt.artifacts import Artifacts
from patchwatt.guest.modules import loaded_modules
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.counts import Counts
from patchwatt.prefilter.session import BenchmarkFailedError, BenchmarkSkippedError, CountingGuest, counting_guest
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings
from patchwatt.suite.benchmark import Benchmark

NO_WORK = 1
"""stress-ng takes 0 for "no limit"."""
BENCHMARKS_WORTH_A_BOOT = 8


@dataclass(frozen=True)
class Coverage:
    artifact: str | None
    problem: str | None
    is_skipped: bool = False
    """The problem is a feature that the kernel lacks."""


def record_coverage(
    settings: Settings,
    artifacts: Artifacts,
    kernel: Kernel,
    options: str,
    benchmarks: Sequence[Benchmark],
    progress: Progress = silent,
) -> dict[str, Coverage]:
    progress("booting to count kernel code", 0, len(benchmarks))
    # Which modules are loaded depends on the earlier benchmarks of a boot, and must not differ between builders.
    count = 1 if kernel.modules else min(settings.build_jobs, math.ceil(len(benchmarks) / BENCHMARKS_WORTH_A_BOOT))
    free: SimpleQueue[CountingGuest] = SimpleQueue()
    is_over = threading.Event()

    def record(benchmark: Benchmark) -> Coverage | Counts | None:
        guest = free.get()
        try:
            return None if is_over.is_set() else _counted(guest, benchmark, with_modules=bool(kernel.modules))
        except BaseException:
            is_over.set()
            raise
        finally:
            free.put(guest)

    coverage = {}
    with ExitStack() as held:
        guests = [held.enter_context(counting_guest(settings, artifacts, kernel, options)) for _ in range(count or 1)]
        pool = held.enter_context(ThreadPoolExecutor(len(guests)))
        for guest in guests:
            free.put(guest)
        try:
            for done, (benchmark, found) in enumerate(zip(benchmarks, pool.map(record, benchmarks), strict=True), 1):
                if found is not None:
                    stored = (
                        Coverage(artifacts.add_bytes(found.to_bytes()), None) if isinstance(found, Counts) else found
                    )
                    coverage[benchmark.name] = stored
                progress("counting what the benchmarks execute", done, len(benchmarks))
        except BaseException:
            is_over.set()
            for guest in guests:
                guest.guest.link.stop()
            raise
    return coverage


def _counted(guest: CountingGuest, benchmark: Benchmark, *, with_modules: bool) -> Coverage | Counts:
    """The counts, or why there are none."""
    try:
        counts = _net_counts(guest, benchmark)
    except (BenchmarkFailedError, BenchmarkSkippedError) as error:
        return Coverage(None, str(error), isinstance(error, BenchmarkSkippedError))
    return replace(counts, modules=loaded_modules(guest.guest)) if with_modules else counts


def load_counts(artifacts: Artifacts, coverage: Mapping[str, Coverage]) -> dict[str, Counts]:
    """The counts of the benchmarks that worked."""
    return {
        name: Counts.from_bytes(artifacts.path(each.artifact).read_bytes())
        for name, each in coverage.items()
        if each.artifact
    }


# On a busy host a stressor can fail by chance, and the answer is stored for good.
@retry(retry=retry_if_exception_type(BenchmarkFailedError), stop=stop_after_attempt(2), reraise=True)
def _net_counts(guest: CountingGuest, benchmark: Benchmark) -> Counts:
    guest.count(benchmark, NO_WORK)  # The first use reads programs from disk, loads modules and fills caches.
    idle = guest.count(benchmark, NO_WORK)
    if benchmark.work == NO_WORK:  # Such as a run of fixed time, which cannot be asked to do less.
        return idle.counts
    busy = guest.count(benchmark, benchmark.work)
    if busy.work <= idle.work:  # The declared work is too little to be told from starting up.
        return busy.counts
    return busy.counts.minus(idle.counts).scaled(benchmark.work / (busy.work - idle.work))
