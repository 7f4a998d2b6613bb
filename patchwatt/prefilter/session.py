"""An emulated guest that tells, for each run of a benchmark, how often each kernel instruction ran."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from patchwatt.artifacts import Artifacts
from patchwatt.errors import InfraError
from patchwatt.guest.boot import boot
from patchwatt.guest.guest import Guest
from patchwatt.guest.hypervisor import emulator
from patchwatt.guest.image import guest_image
from patchwatt.guest.modules import image_with_modules
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.counts import Counts
from patchwatt.prefilter.elf import vmlinux_of
from patchwatt.prefilter.plugin import counting_plugin, plugin_arguments
from patchwatt.settings import Settings
from patchwatt.suite.benchmark import Benchmark, Run


class BenchmarkFailedError(Exception):
    """The benchmark did not do its work, so its counts mean nothing."""


class BenchmarkSkippedError(Exception):
    """The kernel lacks a feature that the benchmark needs. Another try would not help."""


def work_of(run: Run) -> int:
    if run.skipped:
        raise BenchmarkSkippedError(run.skipped)
    if run.problem or run.work is None:
        raise BenchmarkFailedError(run.problem or "it did not say how much work it did")
    return run.work


@dataclass(frozen=True)
class Window:
    work: int
    counts: Counts


@dataclass(frozen=True)
class CountingGuest:
    guest: Guest
    dump: Path

    def count(self, benchmark: Benchmark, work: int) -> Window:
        self.dump.unlink(missing_ok=True)
        done = work_of(self.guest.run(benchmark, work))
        if not self.dump.is_file():
            raise InfraError(f"The counting plugin wrote nothing for {benchmark.name}. Is {self.dump.parent} full?")
        addresses, executions = np.fromfile(self.dump, np.int64).reshape(-1, 2).T
        return Window(done, Counts.summed(addresses, executions))


@contextmanager
def counting_guest(
    settings: Settings, artifacts: Artifacts, kernel: Kernel, options: str, qemu_args: Sequence[str] = ()
) -> Iterator[CountingGuest]:
    hypervisor = emulator(settings)
    plugin = counting_plugin(settings.home, hypervisor)
    kernel_start = vmlinux_of(artifacts, kernel).code_start
    with tempfile.TemporaryDirectory(prefix="patchwatt-count-") as folder:
        dump = Path(folder, "window")
        arguments = (*plugin_arguments(plugin, kernel_start, dump), *qemu_args)
        image = artifacts.path(kernel.image)
        with (
            image_with_modules(guest_image(settings), artifacts, kernel) as root,
            boot(settings, hypervisor, root, image, f"nokaslr {options}".strip(), arguments) as guest,
        ):
            yield CountingGuest(guest, dump)
