"""Which CPU a machine has, by the numbers that decide its registers and events."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from patchwatt.host.access import Host


@dataclass(frozen=True)
class CpuModel:
    is_intel: bool
    family: int | None
    model: int | None
    flags: frozenset[str]
    name: str
    microcode: str | None

    @property
    def is_virtual(self) -> bool:
        return "hypervisor" in self.flags

    def is_one_of(self, intel_models: Collection[int]) -> bool:
        return self.is_intel and self.family == 6 and self.model in intel_models


def cpu_model_of(host: Host) -> CpuModel:
    first_cpu = (host.read("/proc/cpuinfo").get("/proc/cpuinfo") or "").partition("\n\n")[0]
    facts = dict(re.findall(r"^(.+?)[ \t]*: (.*)$", first_cpu, re.MULTILINE))
    family, model = (int(facts[key]) if facts.get(key, "").isdecimal() else None for key in ("cpu family", "model"))
    is_intel, flags = facts.get("vendor_id") == "GenuineIntel", frozenset(facts.get("flags", "").split())
    return CpuModel(is_intel, family, model, flags, facts.get("model name", "unknown"), facts.get("microcode"))
