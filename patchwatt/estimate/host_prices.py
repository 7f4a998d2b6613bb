"""Times the classes of operation that user space can run, in core cycles of this host, as a check on a price table."""

import json
import platform
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from patchwatt.base.errors import UsageError
from patchwatt.base.files import BUNDLE
from patchwatt.base.host import cpus
from patchwatt.base.processes import output_of
from patchwatt.estimate.cpu_model import SHIPPED, CpuModel
from patchwatt.estimate.operations import Operation

SOURCE = BUNDLE / "workers/plugin/prices.c"
ROUNDS = 2000
_SECONDS = 300
_COMPILER_FLAGS = (
    "-O2",
    "-mno-red-zone",
    "-fcf-protection=none",
)  # The sequences push, and overwrite a return address.
_SHORT_BYTES, _LONG_BYTES = 64, 4096

_BY_THEMSELVES = (Operation.DIV32, Operation.DIV64, Operation.XSAVE, Operation.XRSTOR)
_ALSO_AMID_WORK = (
    *(Operation.LFENCE, Operation.MFENCE, Operation.SFENCE, Operation.LOCKED, Operation.POPF, Operation.RDTSC),
    *(Operation.RDRAND, Operation.PAUSE, Operation.CPUID),
)
_ALWAYS = (
    *("hundred_cycles", "work", "call", "indirect_call", "retpoline_call"),
    *(f"{verb}_{size}" for verb in ("store", "copy") for size in (_SHORT_BYTES, _LONG_BYTES)),
)


@dataclass(frozen=True)
class Timing:
    back_to_back: float
    amid_work: float | None = None
    """What one adds to thirty ordinary instructions."""

    @property
    def price(self) -> float:
        """Work may hide an operation, but a change cannot count on that."""
        return max(self.back_to_back, self.amid_work or 0)


@dataclass(frozen=True)
class HostPrices:
    cpu: str
    ghz: float
    timings: dict[Operation, Timing]

    def as_model_file(self, name: str, like: str) -> str:
        texts = {"like": like, "name": f"my-{name}" if name in SHIPPED else name[:60]}
        texts["about"] = f"{self.cpu}, timed in user space; the other prices are those of {like}"
        lines = [f"{key} = {json.dumps(text, ensure_ascii=False)}" for key, text in texts.items()]
        prices = [f'{each.key} = [{timing.price:g}, "timed"]' for each, timing in self.timings.items()]
        return "\n".join([*lines, f"ghz = {self.ghz:g}", "", "[cycles]", *prices, ""])


def nearest_model(cpu: cpus.CpuModel) -> str:
    """Skylake's successors with enhanced IBRS are, like Ice Lake, immune to Meltdown."""
    return "zen3" if not cpu.is_intel else "icelake" if cpu.flags & {"ibrs_enhanced", "avx512vbmi"} else "skylake"


def time_host(cpu: cpus.CpuModel, model: CpuModel, rounds: int = ROUNDS) -> HostPrices:
    """`model` prices the plain instruction that some sequences hold beside their operation."""
    if platform.machine() != "x86_64":
        raise UsageError(f"Only an x86-64 host can be timed, and this one is {platform.machine()}.")
    runs = {"xsave": "xsave" in cpu.flags, "xrstor": "xsave" in cpu.flags, "rdrand": "rdrand" in cpu.flags}
    runs["cpuid"] = not cpu.is_virtual  # That would time the hypervisor.
    sequences = [each.key for each in (*_BY_THEMSELVES, *_ALSO_AMID_WORK) if runs.get(each.key, True)]
    sequences += [f"{each.key}_amid_work" for each in _ALSO_AMID_WORK if each.key in sequences]
    nanoseconds = _nanoseconds_of([*_ALWAYS, *sequences], rounds)
    ghz = 100 / nanoseconds["hundred_cycles"]
    cycles = {name: ghz * each for name, each in nanoseconds.items()}
    return HostPrices(cpu.name, round(ghz, 2), timings_from(cycles, model.price(Operation.KERNEL_INSTRUCTION)))


def timings_from(cycles: Mapping[str, float], plain_instruction: float) -> dict[Operation, Timing]:
    """From the cycles of each sequence, so that the prices of its operations add up to them."""
    jump = cycles["call"] / 2
    short, long = ((cycles[f"store_{size}"] + cycles[f"copy_{size}"]) / 2 for size in (_SHORT_BYTES, _LONG_BYTES))
    start = short - _SHORT_BYTES * (long - short) / (_LONG_BYTES - _SHORT_BYTES)
    derived = {
        Operation.JUMP: jump,
        Operation.INDIRECT_BRANCH: cycles["indirect_call"] - jump,
        Operation.MISSED_RETURN: cycles["retpoline_call"] - 3 * jump - plain_instruction,  # with the callee's return
        Operation.STRING: start,
        Operation.STORED_BYTE: (cycles[f"store_{_LONG_BYTES}"] - start) / _LONG_BYTES,
        Operation.COPIED_BYTE: (cycles[f"copy_{_LONG_BYTES}"] - start) / _LONG_BYTES,
    }
    timings = {}
    for each in Operation:
        beside = plain_instruction * (each is Operation.POPF)  # its pushf
        if (alone := derived.get(each, cycles.get(each.key))) is not None:
            amid = cycles.get(f"{each.key}_amid_work")
            timings[each] = Timing(_rounded(alone - beside), amid and _rounded(amid - cycles["work"] - beside))
    return timings


def _rounded(cycles: float) -> float:
    return float(f"{max(0, cycles):.3g}")


def _nanoseconds_of(sequences: Collection[str], rounds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="patchwatt-prices-") as folder:
        output_of(["gcc", *_COMPILER_FLAGS, "-o", program := Path(folder, "prices"), SOURCE])
        lines = output_of([program, str(rounds), *sequences], timeout=_SECONDS).splitlines()
    return {name: float(figure) for name, figure in map(str.split, lines)}
