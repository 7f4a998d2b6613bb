"""The kernel instructions of one benchmark from one start state, by function."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Self

from patchwatt.prefilter.counts import Counts
from patchwatt.prefilter.elf import Vmlinux
from patchwatt.prefilter.modules import counts_in

UNNAMED = "(outside any function)"


@dataclass(frozen=True)
class Tally:
    work: int
    functions: dict[str, int]
    """Start-up has been taken off, which can leave a rarely used function below zero."""

    @classmethod
    def of(cls, vmlinux: Vmlinux, work: int, counts: Counts, linked: Callable[[str], Vmlinux]) -> Self:
        """`linked` gives a module by its name."""
        functions = _by_function(vmlinux, counts)
        for name, sections in counts.modules.items():
            inside = _by_function(linked(name), counts_in(linked(name), sections, counts))
            functions.update({in_module(function, name): executions for function, executions in inside.items()})
            functions[UNNAMED] -= inside.total()
        return cls(work, {name: executions for name, executions in functions.items() if executions})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**json.loads(content))

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self), sort_keys=True).encode()

    @property
    def total_per_unit(self) -> float:
        return sum(self.functions.values()) / self.work

    def per_unit(self, *names: str) -> float:
        return sum(self.functions.get(name, 0) for name in names) / self.work


def in_module(function: str, module: str) -> str:
    """As /proc/kallsyms writes it."""
    return f"{function} [{module}]"


def _by_function(program: Vmlinux, counts: Counts) -> Counter[str]:
    functions: Counter[str] = Counter()
    for address, executions in zip(counts.addresses.tolist(), counts.executions.tolist(), strict=True):
        if executions:
            symbol = program.symbol_at(address)
            # `f.cold` and `f.part` go with `f`, as they do when machine code is compared.
            functions[symbol.name.partition(".")[0] if symbol else UNNAMED] += executions
    return functions
