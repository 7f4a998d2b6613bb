"""The one runner: boots each side in turn, and takes every benchmark's time and energy the same way."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

from patchwatt.energy.meter import Meter, Reading
from patchwatt.guest.benchmarks import Benchmark
from patchwatt.guest.boot import boot
from patchwatt.guest.guest import Guest
from patchwatt.guest.hypervisor import Hypervisor
from patchwatt.guest.image import GuestImage
from patchwatt.measure.order import sides_in_order
from patchwatt.measure.sample import Sample, Setting
from patchwatt.progress import Progress
from patchwatt.settings import Settings
from patchwatt.sides import Side, blaming

TRIES_PER_RUN = 2
WARM_UP_SHARE = 10
KVM_WORK_FACTOR = 20


@dataclass(frozen=True)
class Variant:
    kernel_id: str
    image: Path
    options: str
    root: GuestImage
    """The guest's disk, with this kernel's modules."""


def sized_for(mode: str, benchmark: Benchmark) -> Benchmark:
    """The declared work takes about a second under emulation, and would be over in milliseconds under KVM."""
    return benchmark if mode == "emulated" else replace(benchmark, work=benchmark.work * KVM_WORK_FACTOR)


class Tally:
    """Which runs there are already, so that a resumed job takes exactly the missing ones."""

    def __init__(self, runs: Iterable[tuple[str, Side, int, str | None]]) -> None:
        self._valid: set[tuple[str, Side, int]] = set()
        self._invalid: Counter[tuple[str, Side, int]] = Counter()
        self.problems: dict[str, str] = {}
        for run in runs:
            self.add(*run)

    def add(self, benchmark: str, side: Side, block: int, invalid: str | None) -> None:
        if invalid:
            self._invalid[benchmark, side, block] += 1
            self.problems[benchmark] = invalid
        else:
            self._valid.add((benchmark, side, block))

    def is_missing(self, benchmark: str, side: Side, block: int) -> bool:
        run = (benchmark, side, block)
        return run not in self._valid and self._invalid[run] < TRIES_PER_RUN

    def has_a_pair(self, benchmark: str) -> bool:
        return any(
            (benchmark, "post", block) in self._valid
            for name, side, block in self._valid
            if (name, side) == (benchmark, "pre")
        )


@dataclass(frozen=True)
class Runner:
    settings: Settings
    hypervisor: Hypervisor
    image: GuestImage
    meter: Meter
    toolchain: str | None

    def setting_of(self, benchmark: Benchmark) -> Setting:
        return Setting(
            mode=self.hypervisor.mode,
            qemu_version=self.hypervisor.version,
            guest_cpu=self.hypervisor.cpu,
            guest_memory_mb=self.settings.guest_memory_mb,
            guest_image=self.image.id,
            benchmark_version=benchmark.version,
            toolchain=self.toolchain,
            energy_source=self.meter.source,
        )

    def measure(
        self,
        variants: Mapping[Side, Variant],
        benchmarks: Sequence[Benchmark],
        blocks: range,
        seed: str,
        tally: Tally,
        keep: Callable[[Sample], None],
        progress: Progress,
    ) -> None:
        """Fill in the runs that the tally lacks. `keep` gets each sample at once."""
        boots = [(block, side) for block in blocks for side in sides_in_order(seed, block)]
        for done, (block, side) in enumerate(boots):
            while missing := [benchmark for benchmark in benchmarks if tally.is_missing(benchmark.name, side, block)]:
                progress("measuring boots", done, len(boots))
                with blaming(side), closing(self._one_boot(variants[side], side, block, missing)) as samples:
                    for sample in samples:
                        keep(sample)
                        tally.add(sample.benchmark, side, block, sample.invalid)

    def _one_boot(
        self, variant: Variant, side: Side, block: int, benchmarks: Sequence[Benchmark]
    ) -> Generator[Sample, None, None]:
        boot_id = uuid4()
        with boot(self.settings, self.hypervisor, variant.root, variant.image, variant.options) as guest:
            for benchmark in benchmarks:
                # Page cache, slabs and the emulator's translations fill on first use.
                guest.run(benchmark, max(1, benchmark.work // WARM_UP_SHARE))
                reading, work, problem = self._metered(guest, benchmark)
                yield Sample(
                    *(self.setting_of(benchmark).id, benchmark.name, side, variant.kernel_id, block, boot_id),
                    *(reading.seconds, reading.joules, reading.missing, work, problem),
                )

    def _metered(self, guest: Guest, benchmark: Benchmark) -> tuple[Reading, int | None, str | None]:
        readings: list[Reading] = []
        run = guest.run(benchmark, benchmark.work, self.meter.start, lambda: readings.append(self.meter.stop()))
        return readings[0], run.work, run.problem
