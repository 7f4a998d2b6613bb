"""The energy sampler's rate, jitter and CPU use, and how much the window's edges add to a run.

    python benchmarks/sampler.py

The sampler's baseline is a Python thread that reads the same files. Without RAPL, four other files of /sys stand in.
The edges are timed on a command that does nothing, through the real agent and through the stand-in kernel in QEMU.
"""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import Any

import psutil

from patchwatt.base.host.access import LocalHost, compiled
from patchwatt.base.processes import child, find_program, output_of
from patchwatt.base.settings import Settings
from patchwatt.guest.image import AGENT_SOURCE, GuestImage, compile_program
from patchwatt.guest.protocol import Stream, ask, await_ready
from patchwatt.guest.qemu import boot, emulator
from patchwatt.measure.energy.meter import Meter
from patchwatt.measure.energy.rapl import PACKAGE, Counter, find_zones
from patchwatt.measure.energy.sampler import Sampler
from patchwatt.measure.records import NotMeasured

SECONDS = 3
WINDOWS = 200
PERIOD = 0.001
STAND_IN_KERNEL = Path(__file__).parents[1] / "tests/support/tiny_linux"


@dataclass(frozen=True)
class Pipes:
    process: subprocess.Popen[Any]

    def send(self, data: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive_line(self) -> bytes:
        assert self.process.stdout
        return bytes(self.process.stdout.readline())


def counters_here() -> list[Counter]:
    try:
        return find_zones(LocalHost())
    except NotMeasured:
        names = ("tx_bytes", "rx_bytes", "tx_packets", "rx_packets")
        return [Counter(PACKAGE, f"/sys/class/net/lo/statistics/{name}", None) for name in names]


def print_rate(name: str, rate: float, jitter: float, longest_gap: float, cpu_share: float) -> None:
    print(f"{name:16}{rate:10.1f}{jitter * 1e6:14.0f}{longest_gap * 1e3:18.2f}{cpu_share * 100:14.1f}")


def rate_of_the_sampler(name: str, sampler: Sampler) -> None:
    (process,) = psutil.Process().children()

    def cpu_seconds() -> float:
        return sum(process.cpu_times()[:2])

    before = cpu_seconds()
    sampler.start()
    time.sleep(SECONDS)
    window = sampler.stop()
    cpu_share = (cpu_seconds() - before) / window.seconds
    rate = (window.reads - 1) / window.seconds
    print_rate(name, rate, window.jitter_seconds, window.longest_gap_seconds, cpu_share)


def rate_of_a_thread(counters: list[Counter], cpu: int) -> None:
    """With the same advantages: pinned, open files and absolute deadlines."""
    os.sched_setaffinity(0, {cpu})
    files = [os.open(counter.path, os.O_RDONLY) for counter in counters]
    record: list[tuple[float, list[int]]] = []
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < SECONDS:
        time.sleep(PERIOD - elapsed % PERIOD)
        record.append((time.monotonic(), [int(os.pread(file, 32, 0)) for file in files]))
    gaps = [later[0] - earlier[0] for earlier, later in pairwise(record)]
    jitter = fmean(abs(gap - PERIOD) for gap in gaps)
    print_rate("Python thread", len(gaps) / sum(gaps), jitter, max(gaps), time.thread_time() / elapsed)


def one_window(stream: Stream, meter: Meter) -> tuple[float, float]:
    """Its seconds by the meter, and by a bare clock inside the same hooks."""
    times: list[float] = []

    def start() -> None:
        meter.start()
        times.append(time.perf_counter())

    def end() -> None:
        times.append(time.perf_counter())
        times.append(meter.stop().seconds)

    ask(stream, ("run", find_program("true")), start, end)
    return times[2], times[1] - times[0]


def print_times(name: str, seconds: list[float]) -> None:
    print(f"{name:58}{min(seconds) * 1e3:10.3f}{median(seconds) * 1e3:10.3f}{quantiles(seconds, n=20)[-1] * 1e3:10.3f}")


def edges_of(name: str, stream: Stream, meter: Meter) -> None:
    windows = [one_window(stream, meter) for _ in range(WINDOWS)]
    print_times(f"{name}: the whole empty window", [metered for metered, _ in windows])
    print_times(f"{name}: the sampler's part of it", [metered - bare for metered, bare in windows])


def the_commands_own_time() -> float:
    program = find_program("true")
    began = time.perf_counter()
    os.waitpid(os.posix_spawn(program, [program], {}), 0)
    return time.perf_counter() - began


@contextmanager
def real_agent(folder: Path) -> Iterator[Stream]:
    compile_program(AGENT_SOURCE, folder / "agent")
    with child([folder / "agent", "--stdio"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder) as process:
        await_ready(pipes := Pipes(process))
        yield pipes


@contextmanager
def stand_in_kernel(settings: Settings) -> Iterator[Stream]:
    out, disk = settings.home / "out", settings.home / "disk"
    out.mkdir()
    output_of(["make", "-C", STAND_IN_KERNEL, f"O={out}", "-j2", "olddefconfig", "bzImage"])
    disk.write_bytes(bytes(2**20))
    with boot(emulator(settings), GuestImage(disk, "empty", {}), out / "arch/x86/boot/bzImage") as guest:
        yield guest.link


def main() -> None:
    counters, cpu = counters_here(), max(os.sched_getaffinity(0))
    print(f"{os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}; {len(counters)} counters such as {counters[0]}\n")
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Sampler(LocalHost(), compiled(Path(folder), "sampler"), counters, cpu)) as sampler,
    ):
        sampler.open()
        print(f"{'':16}{'reads/s':>10}{'jitter, µs':>14}{'longest gap, ms':>18}{'% of a core':>14}")
        rate_of_the_sampler("sampler", sampler)
        sampler.close()
        with closing(
            Sampler(LocalHost(), compiled(Path(folder), "sampler"), counters, cpu, with_trace=True)
        ) as tracing:
            tracing.open()
            rate_of_the_sampler("with a trace", tracing)
        thread = threading.Thread(target=rate_of_a_thread, args=(counters, cpu))
        thread.start()
        thread.join()

        meter = Meter(sampler, None)
        print(f"\n{f'Milliseconds, of {WINDOWS} windows':58}{'fastest':>10}{'median':>10}{'95 %':>10}")
        print_times(
            "starting and awaiting the command, with no agent", [the_commands_own_time() for _ in range(WINDOWS)]
        )
        with real_agent(Path(folder)) as stream:
            edges_of("real agent", stream, meter)
        with stand_in_kernel(Settings(home=Path(folder), mode="emulated")) as stream:
            edges_of("stand-in kernel, emulated", stream, meter)


if __name__ == "__main__":
    main()
