"""A quick pass over two kernels that sets aside every symbol whose bytes differ only in shifted addresses."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from patchwatt.prefilter.counts import LOW_32, Integers
from patchwatt.prefilter.elf import LOWEST_ADDRESS, Symbol, Vmlinux
from patchwatt.prefilter.references import possible_references, words_at_every_byte

Key = tuple[str, str, int]

_RELATIVE_BASES = (4, 5, 6, 8, 0)
"""What a relative address counts from: its instruction's end, which an immediate may follow, or itself in a table."""
_KERNEL_MAP = 0x80000000
"""Page tables hold physical addresses, which lie this far below the virtual ones."""
_STRING = re.compile(rb"[\x01\t\n\r\x1b -~]+(?=\0)")


def find_suspects(pre: Vmlinux, post: Vmlinux) -> set[Key]:
    """The symbols that need a close look."""
    suspects = pre.by_key.keys() ^ post.by_key.keys()
    differing = []
    for before in pre.symbols:
        if after := post.by_key.get(before.key):
            old, new = pre.read(before.start, before.end), post.read(after.start, after.end)
            if before.end - before.start != after.end - after.start or len(old) != len(new):
                suspects.add(before.key)
            elif old != new:
                differing.append((before, after, old, new))
    return suspects | _unexplained(pre, post, differing) | _users_of_changed_strings(pre, post)


class _Shifts:
    """Where each address inside a symbol of one kernel lies in the other."""

    def __init__(self, pre: Vmlinux, post: Vmlinux) -> None:
        self._pre, self._post = pre, post
        pairs = [(each.start, each.end, twin.start) for each in pre.symbols if (twin := post.by_key.get(each.key))]
        self._starts, self._ends, self._new_starts = np.array(pairs, np.int64).reshape(-1, 3).T

    def in_same_symbol(self, old: Integers, new: Integers) -> NDArray[np.bool_]:
        old, new = old & LOW_32, new & LOW_32
        index = np.searchsorted(self._starts, old, side="right") - 1
        inside = (old >= self._starts[index]) & (old <= self._ends[index]) & (old >= LOWEST_ADDRESS)
        return np.asarray(inside & (old - self._starts[index] == new - self._new_starts[index]))

    def alike(self, old: Integers, new: Integers) -> NDArray[np.bool_]:
        """Slower, for what has no symbol, such as strings."""
        old, new = old & LOW_32, new & LOW_32
        low, high = self._pre.code_start & LOW_32, max(section.end for section in self._pre.sections.values())
        alike = (old >= low) & (old < high) & (new >= low)
        alike[alike] = [
            (meaning := self._pre.describe(before)) is not None and meaning == self._post.describe(after)
            for before, after in zip(old[alike].tolist(), new[alike].tolist(), strict=True)
        ]
        return alike


def _unexplained(pre: Vmlinux, post: Vmlinux, differing: list[tuple[Symbol, Symbol, bytes, bytes]]) -> set[Key]:
    if not differing:
        return set()
    margin = bytes(4)
    old, new = (margin + margin.join(each[side] for each in differing) + margin for side in (2, 3))
    offsets = np.cumsum([len(margin), *(len(each[2]) + len(margin) for each in differing[:-1])])
    old_bases, new_bases = np.array([(before.start, after.start) for before, after, _, _ in differing]).T - offsets
    differs = np.frombuffer(old, np.uint8) != np.frombuffer(new, np.uint8)
    shifts = _Shifts(pre, post)

    def readings(fields: Integers) -> Iterator[tuple[Integers, Integers]]:
        owners = np.searchsorted(offsets, fields + 3, side="right") - 1
        before, after = (words_at_every_byte(side)[fields].astype(np.int64) for side in (old, new))
        for base in _RELATIVE_BASES:
            yield before + old_bases[owners] + fields + base, after + new_bases[owners] + fields + base
        yield before, after
        yield before + _KERNEL_MAP, after + _KERNEL_MAP

    for explains in (shifts.in_same_symbol, shifts.alike):
        for bytes_before in range(4):  # An address's low bytes may have stayed the same.
            places = np.flatnonzero(differs)
            fields = places[~differs[places - 1]] - bytes_before
            explained = np.zeros(len(fields), np.bool_)
            for before, after in readings(fields):
                explained[~explained] = explains(before[~explained], after[~explained])
            differs[fields[explained, None] + np.arange(4)] = False
    owners = np.searchsorted(offsets, np.flatnonzero(differs), side="right") - 1
    return {differing[owner][0].key for owner in np.unique(owners)}


def _users_of_changed_strings(pre: Vmlinux, post: Vmlinux) -> set[Key]:
    """A string can change and keep its address."""
    old, new = _strings(pre), _strings(post)
    users: set[Key] = set()
    for vmlinux, own, other in ((pre, old, set(new.values())), (post, new, set(old.values()))):
        changed = [(at, at + 1) for at, text in own.items() if text not in other and not vmlinux.symbol_at(at)]
        users |= {user.key for place in possible_references(vmlinux, changed) if (user := vmlinux.symbol_at(place))}
    return users


def _strings(vmlinux: Vmlinux) -> dict[int, bytes]:
    section = vmlinux.section_named(".rodata")
    return {section.start + each.start(): each[0] for each in _STRING.finditer(section.content)} if section else {}
