"""An emulated guest in which gdb counts the breakpoint hits of a benchmark's declared work."""

import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from patchwatt.artifacts import Artifacts
from patchwatt.errors import InfraError
from patchwatt.guest.boot import boot
from patchwatt.guest.guest import Guest
from patchwatt.guest.hypervisor import emulator
from patchwatt.guest.image import guest_image
from patchwatt.guest.modules import image_with_modules
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.coverage import NO_WORK
from patchwatt.prefilter.gdb_process import Breakpoint, Gdb, start_gdb
from patchwatt.prefilter.session import BenchmarkFailedError, work_of
from patchwatt.protocol import END_MARK, START_MARK
from patchwatt.settings import Settings
from patchwatt.suite.benchmark import Benchmark

MOST_STARTUP_HITS = 2000
SECONDS_PER_HIT = 0.5
"""Added to the run timeout. After each stop, QEMU translates all code anew."""


class TooHotError(Exception):
    """Even a run of no work hits the breakpoints more often than gdb can count in reasonable time."""


@dataclass(frozen=True)
class Tally:
    hits: list[int]
    """For each breakpoint."""
    is_cut_short: bool


@dataclass(frozen=True)
class DebuggedGuest:
    guest: Guest
    gdb: Gdb
    breakpoints: Sequence[Breakpoint]
    run_timeout: float

    # On a busy host a stressor can fail by chance.
    @retry(retry=retry_if_exception_type(BenchmarkFailedError), stop=stop_after_attempt(2), reraise=True)
    def net_hits(self, benchmark: Benchmark, enough: int) -> Tally:
        """Less those of a run of no work. Counting stops once there are `enough`."""
        # The first use reads programs from disk and fills caches. Most often it also shows that nothing is hit.
        if not any((first := self.gross_hits(benchmark, 1)).hits):
            return first
        if benchmark.work == NO_WORK:  # Such as a run of fixed time, which cannot be asked to do less.
            return self.gross_hits(benchmark, enough)
        nothing = [0] * len(self.breakpoints)
        idle_work, idle = self._count(benchmark, NO_WORK, nothing, MOST_STARTUP_HITS)
        if idle.is_cut_short:
            raise TooHotError(f"a run of no work already has {MOST_STARTUP_HITS:,} hits, too many for gdb to take off")
        limit = enough
        while True:
            work, busy = self._count(benchmark, benchmark.work, idle.hits, limit)
            if work <= idle_work:  # The declared work is too little to be told from starting up.
                return busy
            scale = benchmark.work / (work - idle_work)
            net = [round(max(hits - startup, 0) * scale) for hits, startup in zip(busy.hits, idle.hits, strict=True)]
            if sum(net) >= enough or not busy.is_cut_short:
                return Tally(net, busy.is_cut_short)
            limit *= 2  # It did more than the declared work, so each hit counts for less.

    def gross_hits(self, benchmark: Benchmark, enough: int) -> Tally:
        """Of one run, those of starting up included."""
        return self._count(benchmark, benchmark.work, [0] * len(self.breakpoints), enough)[1]

    def _count(self, benchmark: Benchmark, work: int, allowances: list[int], limit: int) -> tuple[int, Tally]:
        addresses = [each.addresses for each in self.breakpoints]
        self.guest.link.allow(self.run_timeout + SECONDS_PER_HIT * (sum(allowances) + limit))
        tallies = []

        # Not earlier: for a run that is skipped, or whose set-up fails, gdb would wait for ever.
        def attach() -> None:
            self.gdb.ask(
                do="count", addresses=addresses, allowances=allowances, limit=limit, start=START_MARK, end=END_MARK
            )

        try:
            run = self.guest.run(benchmark, work, attach, lambda: tallies.append(Tally(**self.gdb.answer())))
        except InfraError as error:
            if self.gdb.process.returncode is None:
                raise
            raise self.gdb.reason_for_exit() from error
        return work_of(run), tallies[0]


@contextmanager
def emulated_guest(
    settings: Settings, artifacts: Artifacts, kernel: Kernel, options: str, qemu_args: Sequence[str] = ()
) -> Iterator[Guest]:
    image = artifacts.path(kernel.image)
    with (
        image_with_modules(guest_image(settings), artifacts, kernel) as root,
        boot(settings, emulator(settings), root, image, f"nokaslr {options}".strip(), qemu_args) as guest,
    ):
        yield guest


@contextmanager
def debugged_guest(
    settings: Settings, artifacts: Artifacts, kernel: Kernel, options: str, breakpoints: Sequence[Breakpoint]
) -> Iterator[DebuggedGuest]:
    # Whoever reaches the stub controls QEMU, so it is in a folder that only this user can enter.
    with tempfile.TemporaryDirectory(prefix="patchwatt-gdb-") as folder:
        stub = f"socket,id=gdb,path={folder.replace(',', ',,')}/stub,server=on,wait=off"
        arguments = ("-chardev", stub, "-gdb", "chardev:gdb")
        with (
            emulated_guest(settings, artifacts, kernel, options, arguments) as guest,
            start_gdb(Path(folder)) as gdb,
        ):
            threading.Thread(target=_stop_with, args=(gdb, guest), daemon=True).start()
            yield DebuggedGuest(guest, gdb, breakpoints, settings.run_timeout)


def _stop_with(gdb: Gdb, guest: Guest) -> None:
    """A guest that a dead gdb left paused would pass for a hung kernel."""
    gdb.process.wait()
    guest.link.stop()
