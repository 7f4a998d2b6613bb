"""One run of one benchmark, and the setting that it was taken in."""

import platform
import re
from dataclasses import astuple, dataclass, field
from pathlib import Path
from uuid import UUID, uuid4

from patchwatt.hashing import hash_of
from patchwatt.sides import Side


def _cpu_fact(name: str) -> str | None:
    found = re.search(rf"^{name}\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else None


@dataclass(frozen=True)
class Setting:
    """Everything but the variant that a result depends on. Samples of different settings are never pooled."""

    mode: str
    qemu_version: str
    guest_cpu: str
    guest_memory_mb: int
    guest_image: str
    benchmark_version: str
    toolchain: str | None
    energy_source: str | None
    machine: str = field(default_factory=platform.node)
    host_kernel: str = field(default_factory=platform.release)
    host_cpu: str | None = field(default_factory=lambda: _cpu_fact("model name"))
    microcode: str | None = field(default_factory=lambda: _cpu_fact("microcode"))

    @property
    def id(self) -> str:
        return hash_of(astuple(self))

    @property
    def label(self) -> str:
        simulated = ", simulated energy" if "simulated" in (self.energy_source or "") else ""
        return f"{self.mode} on {self.machine}{simulated} ({self.id[:8]})"


@dataclass(frozen=True)
class Sample:
    setting_id: str
    benchmark: str
    side: Side
    kernel_id: str
    block: int
    boot: UUID
    seconds: float
    joules: float | None
    energy_missing: str | None
    work: int | None
    invalid: str | None
    id: UUID = field(default_factory=uuid4)
