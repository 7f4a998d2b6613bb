"""One boot whose every instruction follows from the kernel, its options, the start state and the benchmark.

Guest time is the number of instructions executed. The guest has no disk, and neither hears from the host nor speaks to
it until its work is done.
"""

import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from patchwatt import protocol
from patchwatt.artifacts import Artifacts
from patchwatt.errors import InfraError
from patchwatt.guest import link
from patchwatt.guest.boot import KEEP_LOCKS, joined_options
from patchwatt.guest.hypervisor import emulator
from patchwatt.guest.link import GuestLost
from patchwatt.guest.modules import LIST_MODULES, modules_listed
from patchwatt.guest.qemu import Qemu, start_qemu
from patchwatt.instructions.ramdisk import module_files, write_ramdisk
from patchwatt.instructions.states import StartState
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.counts import Counts
from patchwatt.prefilter.coverage import NO_WORK
from patchwatt.prefilter.elf import vmlinux_of
from patchwatt.prefilter.plugin import counting_plugin, plugin_arguments
from patchwatt.prefilter.session import BenchmarkFailedError, BenchmarkSkippedError, Window, work_of
from patchwatt.settings import Settings
from patchwatt.suite.benchmark import Benchmark, Run
from patchwatt.suite.script import runs_from, script_of

SHIFT = 2
"""An instruction takes 2**SHIFT ns. Less makes the boot's busy waits long; more makes timer ticks frequent."""
WORK_DIVISOR = 2
"""A count needs less work than a timing."""
MAX_RAMDISK_MB = 180
"""While the kernel unpacks it, it is in memory twice."""

_KERNEL_OPTIONS = (
    *("console=ttyS0", "quiet", "rdinit=/sbin/init", "oops=panic", "panic=-1", "nokaslr"),
    *("tsc=reliable", "tsc_early_khz=1000000"),  # Here the TSC counts the guest's nanoseconds.
    *("no_timer_check", KEEP_LOCKS),
    "norandmaps",  # A random layout changes how many page tables a process needs, by a few per cent of a fork.
)


class Emulation:
    """Several threads may count at once."""

    def __init__(self, settings: Settings, artifacts: Artifacts, kernel: Kernel, options: str) -> None:
        self._command_line = joined_options(_KERNEL_OPTIONS, options)
        self._kernel_start = vmlinux_of(artifacts, kernel).code_start
        self._image = artifacts.path(kernel.image)
        self._hypervisor = emulator(settings)
        self._plugin = counting_plugin(settings.home, self._hypervisor)
        self._settings = settings
        self._modules = artifacts.path(kernel.modules) if kernel.modules else None
        self._timeout = settings.boot_timeout + settings.run_timeout
        self._lock = threading.Lock()
        self._started: list[Qemu] = []
        self._is_stopped = False

    def count(self, state: StartState, benchmark: Benchmark, modules: Collection[str] = ()) -> Window:
        """A run of the benchmark, less a run that only starts it. The kernel can load the named modules."""
        amounts = _amounts_for(benchmark)
        files = module_files(self._modules, modules) if self._modules and modules else {}
        listing = [("do", *LIST_MODULES)] if files else []
        files[protocol.SCRIPT_FILE] = script_of(benchmark, amounts) + protocol.script(listing)
        with tempfile.TemporaryDirectory(prefix="patchwatt-instructions-") as folder:
            ramdisk, first, last = (Path(folder, name) for name in ("ramdisk", "first", "last"))
            write_ramdisk(ramdisk, self._settings, benchmark, files)
            if (megabytes := ramdisk.stat().st_size >> 20) > MAX_RAMDISK_MB:
                raise BenchmarkFailedError(
                    f"its packages and files take {megabytes} MB, and the counting guest holds {MAX_RAMDISK_MB} MB"
                )
            # The plugin writes each window under this name and then renames it. The link saves the first from the last.
            last.with_suffix(".partial").symlink_to(first)
            with self._booted(state, ramdisk, last) as qemu:
                idle, busy = map(_work_done, runs_from(qemu, benchmark, amounts))
                loaded = modules_listed(protocol.ask(qemu, listing[0])) if listing else {}
            if busy <= idle:
                raise BenchmarkFailedError(f"its {busy} units of work cannot be told from starting it")
            return Window(busy - idle, replace(_read_counts(last).minus(_read_counts(first)), modules=loaded))

    def stop(self) -> None:
        """End every count, also those that are about to start."""
        with self._lock:
            self._is_stopped = True
            for qemu in self._started:
                qemu.stop()

    @contextmanager
    def _booted(self, state: StartState, ramdisk: Path, dump: Path) -> Iterator[Qemu]:
        arguments = (
            *("-icount", f"shift={SHIFT},sleep=off", "-rtc", f"base={state.date},clock=vm", "-seed", str(state.seed)),
            *("-initrd", str(ramdisk), *plugin_arguments(self._plugin, self._kernel_start, dump)),
        )
        with start_qemu(self._hypervisor, state.memory_mb, None, self._image, self._command_line, arguments) as qemu:
            with self._lock:
                self._started.append(qemu)
                if self._is_stopped:
                    qemu.stop()
            qemu.allow(self._timeout)
            try:
                protocol.await_ready(qemu)
                yield qemu
            except (GuestLost, protocol.ProtocolError) as error:
                raise BenchmarkFailedError(_explained(error, qemu.console)) from None


def why_uncountable(benchmark: Benchmark) -> str | None:
    if benchmark.uses_disk:
        return "it does block I/O, and the counting guest has no disk, which would answer at the host's pace"
    if benchmark.max_work <= NO_WORK:
        return "its work cannot be raised, so it cannot be told from starting it"
    return None


def _amounts_for(benchmark: Benchmark) -> tuple[int, int]:
    if problem := why_uncountable(benchmark):
        raise BenchmarkFailedError(problem)
    return NO_WORK, min(NO_WORK + max(1, benchmark.work // WORK_DIVISOR), benchmark.max_work)


def _work_done(run: Run) -> int:
    try:
        return work_of(run)
    except BenchmarkSkippedError as skip:
        raise BenchmarkFailedError(str(skip)) from None


def _explained(error: Exception, printed: str) -> str:
    if "Unable to mount root fs" in printed:
        return "The kernel did not start from an initramfs. Counting instructions needs CONFIG_BLK_DEV_INITRD."
    what = error if isinstance(error, GuestLost) else f"garbled the serial line: {error}"
    return link.explain(f"The kernel {what}.", printed)


def _read_counts(dump: Path) -> Counts:
    if dump.is_symlink() or not dump.is_file():
        raise InfraError(f"The counting plugin did not write {dump}. Is its disk full?")
    addresses, executions = np.fromfile(dump, np.int64).reshape(-1, 2).T
    return Counts.summed(addresses, executions)
