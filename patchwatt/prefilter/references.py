"""Who refers to an address, found without disassembling the whole kernel."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from patchwatt.prefilter.disassembly import Instruction, Span, disassemble
from patchwatt.prefilter.elf import Vmlinux

Words = NDArray[np.uint32]

_LONGEST_IMMEDIATE = 4
"""A relative address counts from the instruction's end, which an immediate may put this far behind it."""


def words_at_every_byte(content: bytes) -> Words:
    return np.ndarray((max(0, len(content) - 3),), "<u4", content, strides=(1,))


def possible_references(vmlinux: Vmlinux, spans: Iterable[Span]) -> list[int]:
    """The places whose bytes could be an address in one of the spans. Some are chance."""
    ordered = sorted(spans)
    if not ordered:
        return []
    starts, ends = np.array(ordered, np.int64).T
    places: list[int] = []
    for section in vmlinux.sections.values():
        words = words_at_every_byte(section.content)
        if section.is_code:
            relative = np.arange(section.start + 4, section.start + 4 + len(words), dtype=np.uint32)
            relative += words
            found = np.append(_within(words, starts, ends), _within(relative, starts - _LONGEST_IMMEDIATE, ends))
        else:
            found = _within(words[:: vmlinux.pointer_size], starts, ends) * vmlinux.pointer_size
        places += (found + section.start).tolist()
    return places


def instructions_around(vmlinux: Vmlinux, places: Iterable[int]) -> list[Instruction]:
    """All instructions of the functions that hold these places."""
    owners = {owner for place in places if (owner := vmlinux.symbol_at(place)) and owner.is_code}
    listings = disassemble(vmlinux, ((owner.start, owner.end) for owner in sorted(owners)))
    return [instruction for listing in listings.values() for instruction in listing]


def _within(words: Words, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.intp]:
    near = np.flatnonzero((words >= max(0, int(starts[0]))) & (words < int(ends.max())))
    return near[words[near] < ends[np.searchsorted(starts, words[near], side="right") - 1]]
