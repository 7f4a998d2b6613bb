"""Booting a kernel in QEMU and running benchmarks in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.outcomes import Outcome
from patchwatt.base.settings import Settings
from patchwatt.guest import clock, protocol
from patchwatt.guest.guest import Guest, failing_as
from patchwatt.guest.image import GuestImage
from patchwatt.guest.qemu import Hypervisor, start_qemu

BOOT_ATTEMPTS = 3
MAX_COMMAND_LINE_BYTES = 2047  # x86 drops the rest without a word.

KEEP_LOCKS = "noreplace-smp"
"""With one CPU, Linux would patch out every `lock` prefix, and a lock or a refcount would cost nothing."""

BASE_OPTIONS = (
    *("console=ttyS0", "earlycon=uart8250,io,0x3f8"),
    *("root=/dev/vda", "rootfstype=ext4", "rw", "init=/sbin/init"),
    *("oops=panic", "panic=-1", KEEP_LOCKS),
    "no_timer_check",  # On a busy host, the test of the timer fails by chance, and the kernel panics.
)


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
            with failing_as(Outcome.DID_NOT_BOOT, "at boot", qemu):
                ready = protocol.await_ready(qemu)
            if clock.is_trusted(ready.clock_source, hypervisor.mode, options):
                qemu.allow(settings.run_timeout)
                yield Guest(qemu, ready, hypervisor.host_cpu)
                return
    raise InfraError(
        f"The guest's clock source was {ready.clock_source or 'unknown'}, not the TSC, in {BOOT_ATTEMPTS} boots, so "
        "its timings would be wrong. Try a quieter machine, or choose a clock with the kernel option clocksource=NAME."
    )


def _command_line(hypervisor: Hypervisor, options: str) -> str:
    clock_options = clock.clock_options(hypervisor.mode, options, hypervisor.launcher.tsc_khz)
    # With the host's CPU the guest has counters, and its watchdog would hold one of those that perf needs.
    watchdog = ["nmi_watchdog=0"] if hypervisor.mode == "kvm" else []
    for_kernel, dashes, for_init = f" {options} ".partition(" -- ")
    matched = " ".join([for_kernel, *hypervisor.words_to_match_host(for_kernel), dashes, for_init])
    return joined_options([*BASE_OPTIONS, *clock_options, *watchdog], matched)


def joined_options(ours: Sequence[str], options: str) -> str:
    # The caller's options go last, where they override ours.
    line = " ".join([*ours, *options.split()])
    if not line.isprintable():
        raise UsageError(f"The kernel options {options!r} hold a control character. Remove it.")
    if (excess := len(line.encode()) - MAX_COMMAND_LINE_BYTES) > 0:
        raise UsageError(f"The kernel options are {excess} bytes too long for the kernel's command line. Shorten them.")
    return line
