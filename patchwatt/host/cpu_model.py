"""Which CPU a machine has, by the numbers that decide its registers and events."""

from collections.abc import Collection
from dataclasses import dataclass

from patchwatt.host.access import Host
from patchwatt.host.state import processor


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
    facts = processor(host)
    family, model = (int(facts[key]) if facts.get(key, "").isdecimal() else None for key in ("cpu family", "model"))
    is_intel, flags = facts.get("vendor_id") == "GenuineIntel", frozenset(facts.get("flags", "").split())
    return CpuModel(is_intel, family, model, flags, facts.get("model name", "unknown"), facts.get("microcode"))
