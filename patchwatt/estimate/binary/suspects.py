"""A quick pass over two kernels that sets aside every symbol whose bytes differ only in shifted addresses."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from patchwatt.estimate.binary.disassembly import possible_references, words_at_every_byte
from patchwatt.estimate.binary.elf import LOWEST_ADDRESS, Symbol, Vmlinux
from patchwatt.estimate.counts import LOW_32, Integers

Key = tuple[str, str, int]
Flags = NDArray[np.bool_]

_MARGIN = bytes(8)
_STRING = re.compile(rb"[\x01\t\n\r\x1b -~]+(?=\0)")


class _Pair(NamedTuple):
    pre: Symbol
    post: Symbol
    old: bytes
    new: bytes


def find_suspects(pre: Vmlinux, post: Vmlinux) -> set[Key]:
    """The symbols that need a close look."""
    suspects = (pre.by_key.keys() ^ post.by_key.keys()) | _users_of_changed_strings(pre, post)
    pairs = []
    for before in pre.symbols:
        if after := post.by_key.get(before.key):
            old, new = pre.read(before.start, before.end), post.read(after.start, after.end)
            if before.end - before.start != after.end - after.start or len(old) != len(new):
                suspects.add(before.key)
            elif old != new:
                pairs.append(_Pair(before, after, old, new))
    if not pairs:
        return suspects
    differences, shifts = _Differences(pairs), _Shifts(pre, post)
    differences.explain(shifts.in_same_symbol)
    differences.explain(shifts.alike)
    return suspects | differences.unexplained()


class _Shifts:
    """Where each address inside a symbol of one kernel lies in the other."""

    def __init__(self, pre: Vmlinux, post: Vmlinux) -> None:
        self._pre, self._post = pre, post
        pairs = [(each.start, each.end, twin.start) for each in pre.symbols if (twin := post.by_key.get(each.key))]
        self._starts, self._ends, self._new_starts = np.array(pairs, np.int64).reshape(-1, 3).T

    def in_same_symbol(self, old: Integers, new: Integers) -> Flags:
        old, new = old & LOW_32, new & LOW_32
        index = np.searchsorted(self._starts, old, side="right") - 1
        inside = (old >= self._starts[index]) & (old <= self._ends[index]) & (old >= LOWEST_ADDRESS)
        return np.asarray(inside & (old - self._starts[index] == new - self._new_starts[index]))

    def alike(self, old: Integers, new: Integers) -> Flags:
        """Slower, for what has no symbol, such as strings."""
        old, new = old & LOW_32, new & LOW_32
        low, high = self._pre.code_start & LOW_32, max(section.end for section in self._pre.sections.values())
        alike = (old >= low) & (old < high) & (new >= low)
        alike[alike] = [
            (meaning := self._pre.describe(before)) is not None and meaning == self._post.describe(after)
            for before, after in zip(old[alike].tolist(), new[alike].tolist(), strict=True)
        ]
        return alike


class _Differences:
    """The bytes of symbols of equal size, end to end, and which of them no shifted address explains yet."""

    def __init__(self, pairs: list[_Pair]) -> None:
        self._pairs = pairs
        self._old = _MARGIN + _MARGIN.join(pair.old for pair in pairs) + _MARGIN
        self._new = _MARGIN + _MARGIN.join(pair.new for pair in pairs) + _MARGIN
        self._offsets = np.cumsum([len(_MARGIN), *(len(pair.old) + len(_MARGIN) for pair in pairs[:-1])])
        self._bases = np.array([(pair.pre.start, pair.post.start) for pair in pairs]).T - self._offsets
        self._is_code = np.array([pair.pre.is_code for pair in pairs])
        self._differs = np.frombuffer(self._old, np.uint8) != np.frombuffer(self._new, np.uint8)

    def explain(self, is_same_place: Callable[[Integers, Integers], Flags]) -> None:
        for equal_low_bytes in range(4):
            places = np.flatnonzero(self._differs)
            fields = places[~self._differs[places - 1]] - equal_low_bytes
            explained = np.zeros(len(fields), np.bool_)
            for applies, old, new in self._readings(fields):
                asked = applies & ~explained
                explained[asked] = is_same_place(old[asked], new[asked])
            self._differs[fields[explained, None] + np.arange(4)] = False

    def unexplained(self) -> set[Key]:
        return {self._pairs[owner].pre.key for owner in np.unique(self._owners(np.flatnonzero(self._differs)))}

    def _owners(self, places: Integers) -> Integers:
        return np.searchsorted(self._offsets, places + 3, side="right") - 1

    def _readings(self, fields: Integers) -> Iterator[tuple[Flags, Integers, Integers]]:
        """The ways in which four bytes can be an address, each with the fields that it may apply to."""
        owners = self._owners(fields)
        old, new = (words_at_every_byte(side)[fields].astype(np.int64) for side in (self._old, self._new))
        old_here, new_here = self._bases[:, owners] + fields
        in_code = self._is_code[owners]
        two_before, before = (np.frombuffer(self._old, np.uint8)[fields - back] for back in (2, 1))
        is_branch = (before == 0xE8) | (before == 0xE9) | ((two_before == 0x0F) & (before >> 4 == 8))
        yield np.ones_like(in_code), old, new
        yield in_code & is_branch, old + old_here + 4, new + new_here + 4
        for immediate in (0, 1, 2, 4):  # Relative to %rip, which lies behind any immediate.
            yield in_code & (before & 0xC7 == 5), old + old_here + 4 + immediate, new + new_here + 4 + immediate


def _users_of_changed_strings(pre: Vmlinux, post: Vmlinux) -> set[Key]:
    """A string can change and keep its address."""
    old, new = strings_of(pre), strings_of(post)
    users: set[Key] = set()
    for vmlinux, own, other in ((pre, old, set(new.values())), (post, new, set(old.values()))):
        changed = [(at, at + 1) for at, text in own.items() if text not in other and not vmlinux.symbol_at(at)]
        users |= {user.key for place in possible_references(vmlinux, changed) if (user := vmlinux.symbol_at(place))}
    return users


def strings_of(vmlinux: Vmlinux) -> dict[int, bytes]:
    section = vmlinux.section_named(".rodata")
    return {section.start + each.start(): each[0] for each in _STRING.finditer(section.content)} if section else {}
