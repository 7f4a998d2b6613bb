"""Executions for each instruction address."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

LOW_32 = 0xFFFFFFFF
"""A kernel and its modules lie within 4 GB, so the prefilter knows every address by its low 32 bits."""


@dataclass(frozen=True)
class Counts:
    addresses: Integers
    """Sorted: every instruction that ran."""
    executions: Integers
    """After a subtraction, noise can leave these below zero; it cancels out in sums."""
    modules: dict[str, dict[str, int]] = field(default_factory=dict)
    """The modules that were loaded, each with the addresses of its code sections if the guest told them."""

    @classmethod
    def summed(cls, addresses: Integers, executions: Integers) -> Self:
        distinct, places = np.unique(addresses & LOW_32, return_inverse=True)
        sums = np.zeros(len(distinct), np.int64)
        np.add.at(sums, places, executions)
        return cls(distinct, sums)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        unpacker = zlib.decompressobj()
        steps, executions = np.frombuffer(unpacker.decompress(content), "<i8").reshape(2, -1)
        return cls(np.cumsum(steps), executions, json.loads(unpacker.unused_data or b"{}"))

    def to_bytes(self) -> bytes:
        table = np.stack([np.diff(self.addresses, prepend=0), self.executions]).astype("<i8")
        return zlib.compress(table.tobytes()) + (json.dumps(self.modules).encode() if self.modules else b"")

    def minus(self, other: Self) -> Self:
        return self.summed(np.append(self.addresses, other.addresses), np.append(self.executions, -other.executions))

    def scaled(self, factor: float) -> Self:
        return replace(self, executions=np.rint(self.executions * factor).astype(np.int64))

    def each(self, addresses: Integers) -> Integers:
        if not len(self.addresses):
            return np.zeros_like(addresses)
        places = np.searchsorted(self.addresses, addresses).clip(max=len(self.addresses) - 1)
        return np.where(self.addresses[places] == addresses, self.executions[places], 0)

    def total(self, addresses: Iterable[int]) -> int:
        return max(0, int(self.each(np.fromiter(addresses, np.int64)).sum()))


def executed_by_any(counts: Iterable[Counts]) -> set[int]:
    return {address for each in counts for address in each.addresses.tolist()}
