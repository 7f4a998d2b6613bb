"""A gdb that runs `workers/gdb/serve.py`, and an emulated guest in which it counts a benchmark's breakpoint hits."""

import json
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from patchwatt.artifacts import Artifacts
from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.guest.boot import boot
from patchwatt.guest.guest import Guest
from patchwatt.guest.hypervisor import emulator
from patchwatt.guest.image import guest_image
from patchwatt.guest.modules import image_with_modules
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.emulator import NO_WORK, work_of
from patchwatt.prefilter.profile import NoProfile
from patchwatt.processes import child
from patchwatt.protocol import END_MARK, START_MARK
from patchwatt.settings import Settings
from patchwatt.suite.benchmark import Benchmark

SCRIPT = BUNDLE / "workers/gdb/serve.py"
ANSWER_SECONDS = 1800
"""For a line in a common header, gdb reads nearly all debug information."""
MOST_STARTUP_HITS = 2000
SECONDS_PER_HIT = 0.5
"""Added to the run timeout. After each stop, QEMU translates all code anew."""


@dataclass(frozen=True)
class Breakpoint:
    path: str
    line: int
    addresses: tuple[int, ...]
    """One for each inlined copy."""


@dataclass(frozen=True)
class Gdb:
    process: subprocess.Popen[bytes]
    channel: socket.socket
    answers: IO[bytes]
    complaints: IO[bytes]

    def ask(self, **request: object) -> Any:
        with suppress(ConnectionError):  # If gdb is gone, reading says why.
            self.channel.sendall(f"{json.dumps(request)}\n".encode())
        return self.answer()

    def answer(self) -> Any:
        try:
            line = self.answers.readline()
        except TimeoutError:
            raise InfraError(f"gdb gave no answer within {ANSWER_SECONDS} s.") from None
        except ConnectionError:
            line = b""
        if not line:
            raise self.reason_for_exit()
        if "error" in (reply := json.loads(line)):
            raise InfraError(f"gdb failed: {reply['error']}")
        return reply["answer"]

    def reason_for_exit(self) -> InfraError:
        self.complaints.seek(0)
        complaint = self.complaints.read().decode(errors="replace").strip()[-1000:]
        return InfraError(f"gdb ended early. It needs Python support, which gdb-minimal lacks. {complaint}".strip())


@contextmanager
def start_gdb(folder: Path | None = None, vmlinux: Path | None = None) -> Iterator[Gdb]:
    no_extras = ("-nx", "-iex", "set auto-load off", "-iex", "set debuginfod enabled off")
    command: list[str | Path] = ["gdb", "-batch", *no_extras, "-x", SCRIPT]
    if vmlinux:
        command.append(f"--se={vmlinux.absolute()}")
    ours, theirs = socket.socketpair()
    ours.settimeout(ANSWER_SECONDS)
    with (
        ours,
        theirs,
        ours.makefile("rb") as answers,
        tempfile.TemporaryFile() as complaints,
        child(command, cwd=folder, stdin=theirs, stdout=subprocess.DEVNULL, stderr=complaints) as process,
    ):
        theirs.close()
        try:
            yield Gdb(process, ours, answers, complaints)
        finally:
            process.kill()  # It puts off SIGTERM while its Python waits, and has nothing to clean up.


def find_breakpoints(vmlinux: Path, lines: Mapping[str, Sequence[int]]) -> list[Breakpoint]:
    """One for each line that has code of its own."""
    with start_gdb(vmlinux=vmlinux) as gdb:
        return [
            Breakpoint(path, line, tuple(addresses))
            for path, numbers in lines.items()
            for line, addresses in gdb.ask(do="locate", path=path, lines=numbers)
        ]


class NotRunError(Exception):
    def __init__(self, why: NoProfile) -> None:
        self.why = why


class TooHotError(Exception):
    """Even a run of no work hits the breakpoints more often than gdb can count in reasonable time."""


@dataclass(frozen=True)
class BreakpointHits:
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
    @retry(retry=retry_if_exception_type(NotRunError), stop=stop_after_attempt(2), reraise=True)
    def net_hits(self, benchmark: Benchmark, enough: int) -> BreakpointHits:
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
                return BreakpointHits(net, busy.is_cut_short)
            limit *= 2  # It did more than the declared work, so each hit counts for less.

    def gross_hits(self, benchmark: Benchmark, enough: int) -> BreakpointHits:
        """Of one run, those of starting up included."""
        return self._count(benchmark, benchmark.work, [0] * len(self.breakpoints), enough)[1]

    def _count(self, benchmark: Benchmark, work: int, allowances: list[int], limit: int) -> tuple[int, BreakpointHits]:
        addresses = [each.addresses for each in self.breakpoints]
        self.guest.link.allow(self.run_timeout + SECONDS_PER_HIT * (sum(allowances) + limit))
        answers = []

        # Not earlier: for a run that is skipped, or whose set-up fails, gdb would wait for ever.
        def attach() -> None:
            self.gdb.ask(
                do="count", addresses=addresses, allowances=allowances, limit=limit, start=START_MARK, end=END_MARK
            )

        try:
            run = self.guest.run(benchmark, work, attach, lambda: answers.append(BreakpointHits(**self.gdb.answer())))
        except InfraError as error:
            if self.gdb.process.returncode is None:
                raise
            raise self.gdb.reason_for_exit() from error
        if isinstance(done := work_of(run), NoProfile):
            raise NotRunError(done)
        return done, answers[0]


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
