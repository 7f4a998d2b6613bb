"""A machine with its instruments. Every run is taken here, so all are taken the same way."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from patchwatt.energy.meter import Meter, Reading, open_meter
from patchwatt.guest.guest import Guest
from patchwatt.guest.hypervisor import best_hypervisor
from patchwatt.guest.image import GuestImage
from patchwatt.host.access import Host, LocalHost
from patchwatt.host.cpus import Cores
from patchwatt.host.disturbance import watch
from patchwatt.host.ssh import SshHost
from patchwatt.host.state import Cooling, facts_of
from patchwatt.machines.claim import claimed
from patchwatt.machines.machine import Boot, Bootable, Machine, VirtualMachine
from patchwatt.machines.native import NativeMachine, require_consent, require_rebootable
from patchwatt.machines.relay import RelayLauncher
from patchwatt.measure.policy import Policy
from patchwatt.measure.records import BootRecord, Conditions, Record
from patchwatt.progress import Progress
from patchwatt.settings import Settings
from patchwatt.sides import Side, blaming
from patchwatt.suite.benchmark import Benchmark, Run

IDLE_SECONDS = 0.25
COOL_DOWN_LIMIT_SECONDS = 30
WARM_UP_SHARE, WARM_UP_SECONDS = 0.1, 0.3
SLOWEST_FACTOR = 60
"""A run that takes so many times its calibrated length has hung. Anything less is a cost."""


class Keep(Protocol):
    def __call__(self, *records: Record) -> None: ...


@dataclass(frozen=True)
class Metered:
    run: Run
    reading: Reading | None
    """None if the benchmark was skipped, or its set-up failed."""
    disturbances: tuple[str, ...]


@dataclass(frozen=True)
class MeteredBoot:
    """One boot, ready to be measured."""

    boot: Boot
    meter: Meter
    cores: Cores
    cooling: Cooling | None
    record: BootRecord
    run_seconds: float | None

    def warm_up(self, benchmark: Benchmark) -> None:
        """Page cache, slabs, the CPU's clock and an emulator's translations settle on first use."""
        share = min(WARM_UP_SHARE, WARM_UP_SECONDS / self.run_seconds) if self.run_seconds else WARM_UP_SHARE
        if self.cooling:
            self.cooling.wait(COOL_DOWN_LIMIT_SECONDS)
        self.boot.guest.run(benchmark, max(1, round(benchmark.work * share)))

    def metered(self, benchmark: Benchmark, work: int) -> Metered:
        boot, watches, windows = self.boot, [], []

        def start() -> None:
            watches.append(watch(boot.host, self.cores, boot.guest.link.pid, is_native=not boot.qemu_pid))
            self.meter.start()

        def stop() -> None:
            windows.append((self.meter.stop(boot.edges()), tuple(watches[0]())))

        run = boot.guest.run(benchmark, work, start, stop)
        return Metered(run, *windows[0]) if windows else Metered(run, None, ())


@dataclass(frozen=True)
class Testbed:
    settings: Settings
    host: Host
    machine: Machine
    cores: Cores
    cooling: Cooling | None
    policy: Policy
    conditions: Conditions
    """What all benchmarks and layouts have in common."""
    tools: Mapping[str, str]
    energy_distrust: str | None
    """Why RAPL is not read, although the machine has it."""
    prove: Callable[[Side, Guest, Path], dict[str, Any]]
    keep: Keep

    def conditions_of(self, benchmark: Benchmark, layout: str | None = None) -> Conditions:
        tools = ", ".join(f"{name} {self.tools[name]}" for name in benchmark.packages if name in self.tools)
        return replace(self.conditions, benchmark_version=benchmark.version, tools=tools or None, layout=layout)

    @contextmanager
    def booted(self, side: Side, variant: Bootable) -> Iterator[MeteredBoot]:
        with ExitStack() as held:
            with blaming(side):
                boot = held.enter_context(self.machine.boot(variant))
            boot.guest.link.allow(max(self.settings.run_timeout, SLOWEST_FACTOR * (self.policy.run_seconds or 0)))
            evidence = self.prove(side, boot.guest, variant.image)
            meter = held.enter_context(
                open_meter(
                    self.settings,
                    boot.host,
                    self.cores.sampler,
                    relayed_pid=boot.guest.link.pid if self.settings.ssh else 0,
                    distrust=self.energy_distrust,
                )
            )
            # A reboot undoes the tuning that was applied at run time.
            lost = set(facts_of(boot.host).untuned) - set(self.conditions.untuned) if not boot.qemu_pid else ()
            if self.cooling:  # or idle power would include the tail of the boot
                self.cooling.wait(COOL_DOWN_LIMIT_SECONDS)
            record = BootRecord(
                side=side,
                kernel_id=variant.kernel_id,
                machine=self.conditions.machine,
                **vars(boot.guest.ready),
                guest_core=self.cores.guest,
                sampler_core=self.cores.sampler,
                evidence=evidence,
                idle_watts=_idle_watts(meter),
                caveats=tuple(sorted(lost)),
            )
            self.keep(record)
            with blaming(side):
                yield MeteredBoot(boot, meter, self.cores, self.cooling, record, self.policy.run_seconds)


def _idle_watts(meter: Meter) -> float | None:
    if meter.source is None:
        return None
    meter.start()
    time.sleep(IDLE_SECONDS)
    idle = meter.stop()
    return idle.joules / idle.seconds if idle.joules else None


@contextmanager
def open_host(settings: Settings) -> Iterator[Host]:
    if not settings.ssh:
        yield LocalHost(settings.sysfs)
        return
    with closing(SshHost(settings)) as host:
        yield host


@contextmanager
def open_machine(
    settings: Settings, host: Host, image: GuestImage, probe: Bootable, cores: Cores, progress: Progress
) -> Iterator[Machine]:
    """The kernel of `probe` tries KVM. Another machine is locked for the block; this one's lock is the caller's."""
    if settings.mode == "native":
        require_consent(settings)
    if not isinstance(host, SshHost):
        with _kept_to(cores.others):
            yield VirtualMachine(settings, host, best_hypervisor(settings, image, probe.image), cores)
    elif settings.mode == "native":
        require_rebootable(host)
        with NativeMachine(settings, host, image, cores, progress) as machine:
            yield machine
    else:
        with claimed(host, settings, progress):
            launcher = RelayLauncher(host, settings.home, cores.others)
            yield VirtualMachine(settings, host, best_hypervisor(settings, image, probe.image, launcher), cores)


@contextmanager
def _kept_to(cpus: frozenset[int]) -> Iterator[None]:
    """This thread and what it starts. Without isolation, nothing else keeps them off the guest's core."""
    usual = os.sched_getaffinity(0)
    os.sched_setaffinity(0, usual & cpus or usual)
    try:
        yield
    finally:
        os.sched_setaffinity(0, usual)
