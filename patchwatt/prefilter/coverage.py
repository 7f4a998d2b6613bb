"""What each benchmark's declared work executes in one kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from patchwatt.artifacts import Artifacts
from patchwatt.guest.benchmarks import Benchmark
from patchwatt.guest.modules import loaded_modules
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.counts import Counts
from patchwatt.prefilter.session import BenchmarkFailedError, BenchmarkSkippedError, CountingGuest, counting_guest
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings

NO_WORK = 1
"""stress-ng takes 0 for "no limit"."""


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
    coverage = {}
    progress("booting to count kernel code", 0, len(benchmarks))
    with counting_guest(settings, artifacts, kernel, options) as guest:
        for done, benchmark in enumerate(benchmarks):
            progress(f"counting what {benchmark.name} executes", done, len(benchmarks))
            try:
                counts = _net_counts(guest, benchmark)
            except (BenchmarkFailedError, BenchmarkSkippedError) as error:
                coverage[benchmark.name] = Coverage(None, str(error), isinstance(error, BenchmarkSkippedError))
                continue
            if kernel.modules:
                counts = replace(counts, modules=loaded_modules(guest.guest))
            coverage[benchmark.name] = Coverage(artifacts.add_bytes(counts.to_bytes()), None)
    return coverage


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
