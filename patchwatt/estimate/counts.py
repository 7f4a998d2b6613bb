"""Executions for each instruction address."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

LOW_32 = 0xFFFFFFFF
"""A kernel and its modules lie within 4 GB, so the prefilter knows every address by its low 32 bits."""


@dataclass(frozen=True)
class Counts:
    """Executions of the kernel's instructions, by the low 32 bits of their address."""

    addresses: Integers
    """Sorted: every instruction that ran."""
    executions: Integers
    """Start-up has been taken off, so chance can leave these below zero; it cancels out in sums."""

    @classmethod
    def summed(cls, addresses: Integers, executions: Integers) -> Self:
        distinct, places = np.unique(addresses & LOW_32, return_inverse=True)
        return cls(distinct, sums_at(places, executions, len(distinct)))

    def each(self, addresses: Integers) -> Integers:
        if not len(self.addresses):
            return np.zeros_like(addresses)
        places = np.searchsorted(self.addresses, addresses).clip(max=len(self.addresses) - 1)
        return np.where(self.addresses[places] == addresses, self.executions[places], 0)

    def total(self, addresses: Iterable[int]) -> int:
        return max(0, int(self.each(np.fromiter(addresses, np.int64)).sum()))


def executed_by_any(counts: Iterable[Counts]) -> set[int]:
    return {address for each in counts for address in each.addresses.tolist()}


def sums_at(places: Integers, executions: Integers, length: int) -> Integers:
    sums = np.zeros(length, np.int64)
    np.add.at(sums, places, executions)
    return sums
