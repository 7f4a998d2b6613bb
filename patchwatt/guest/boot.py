"""Booting a kernel in QEMU and running benchmarks in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from patchwatt.errors import InfraError, KernelError, UsageError
from patchwatt.guest import clock, console, protocol
from patchwatt.guest.benchmarks import Benchmark, Run
from patchwatt.guest.image import GuestImage
from patchwatt.guest.protocol import Hook, ProtocolError, Ready, Result, do_nothing
from patchwatt.guest.qemu import GuestLost, Hypervisor, Qemu, start_qemu
from patchwatt.outcomes import Outcome
from patchwatt.settings import Settings

BOOT_ATTEMPTS = 3
MAX_COMMAND_LINE_BYTES = 2047  # x86 drops the rest without a word.

_BASE_OPTIONS = (
    *("console=ttyS0", "earlycon=uart8250,io,0x3f8"),
    *("root=/dev/vda", "rootfstype=ext4", "ro", "init=/sbin/init"),
    *("oops=panic", "panic=-1"),
    "no_timer_check",  # On a busy host, the test of the timer fails by chance, and the kernel panics.
)


@dataclass(frozen=True)
class Guest:
    qemu: Qemu
    ready: Ready

    def run(self, benchmark: Benchmark, work: int, on_start: Hook = do_nothing, on_end: Hook = do_nothing) -> Run:
        """The hooks run on the host at the window's edges, while the guest waits."""
        return benchmark.verify(self.execute(benchmark.command(work), f"in {benchmark.name}", on_start, on_end), work)

    def execute(self, argv: Sequence[str], when: str, on_start: Hook = do_nothing, on_end: Hook = do_nothing) -> Result:
        """`when` completes "The kernel panicked ..."."""
        with _failing_as(Outcome.CRASHED, when, self.qemu):
            return protocol.run_command(self.qemu, argv, on_start, on_end)


@contextmanager
def boot(
    settings: Settings,
    hypervisor: Hypervisor,
    image: GuestImage,
    kernel_image: Path,
    options: str = "",
    qemu_args: Sequence[str] = (),
) -> Iterator[Guest]:
    """A guest whose clock can be trusted. QEMU has exited, and so flushed its plugins, when the block ends."""
    command_line = _command_line(hypervisor, options)
    for _ in range(BOOT_ATTEMPTS):
        with start_qemu(
            hypervisor, settings.guest_memory_mb, image.path, kernel_image, command_line, qemu_args
        ) as qemu:
            qemu.allow(settings.boot_timeout)
            with _failing_as(Outcome.DID_NOT_BOOT, "at boot", qemu):
                ready = protocol.await_ready(qemu)
            if clock.is_trusted(ready.clock_source, hypervisor.mode, options):
                qemu.allow(settings.run_timeout)
                yield Guest(qemu, ready)
                return
    raise InfraError(
        f"The guest's clock source was {ready.clock_source or 'unknown'}, not the TSC, in {BOOT_ATTEMPTS} boots, so "
        "its timings would be wrong. Try a quieter machine, or choose a clock with the kernel option clocksource=NAME."
    )


def _command_line(hypervisor: Hypervisor, options: str) -> str:
    return joined_options([*_BASE_OPTIONS, *clock.clock_options(hypervisor.mode, options)], options)


def joined_options(ours: Sequence[str], options: str) -> str:
    # The caller's options go last, where they override ours.
    line = " ".join([*ours, *options.split()])
    if not line.isprintable():
        raise UsageError(f"The kernel options {options!r} hold a control character. Remove it.")
    if (excess := len(line.encode()) - MAX_COMMAND_LINE_BYTES) > 0:
        raise UsageError(f"The kernel options are {excess} bytes too long for the kernel's command line. Shorten them.")
    return line


@contextmanager
def _failing_as(outcome: Outcome, when: str, qemu: Qemu) -> Iterator[None]:
    try:
        yield
    except (GuestLost, ProtocolError) as error:
        what = f"{error} {when}" if isinstance(error, GuestLost) else f"garbled the serial line {when}: {error}"
        raise KernelError(outcome, console.explain(f"The kernel {what}.", qemu.console), qemu.console) from None
