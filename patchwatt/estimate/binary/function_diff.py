"""Which instructions of one function a change adds, removes or alters."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from operator import attrgetter

from patchwatt.estimate.binary.disassembly import NUMBER, Alternative, Instruction, Span, alternatives_of
from patchwatt.estimate.binary.elf import Vmlinux
from patchwatt.estimate.binary.line_table import Row, line_tables_of
from patchwatt.estimate.counts import LOW_32
from patchwatt.kernel.change import Hunk, moved_line

HunksByPath = Mapping[str, Sequence[Hunk]]

_LONGEST_MACRO_CALL = 8
"""In lines. `__LINE__` may name one end of a call, and the line table the other."""
_LINE_NUMBER = re.compile(r"(?<=\$)0x[0-9a-f]+|(?<=[:( ])\d+(?=.*['\"]>)")  # An immediate, or digits in a string.
_OWN_ADDRESS = re.compile(r"@\d+")
_REGISTER_OR_SLOT = re.compile(r"(0x\w+)?\(%[re]sp\)|-0x\w+\(%[re]bp\)|%(?![c-gs]s\b|[cd]r\d|db\d|[re]sp)\w+")
_NO_OFFSET = re.compile(r"\b0x0(?=\()")
_BOOKKEEPING = re.compile(
    r"(mov|xchg) R,R$|(push|pop)[lq]? R$|jmpq? @$|retq?$|leaveq?$|jmpq? <__x86_return_thunk|(add|sub) \$\w+,%[re]sp$"
)
_OPPOSITES = {"jne": "je", "jae": "jb", "ja": "jbe", "jge": "jl", "jg": "jle", "jns": "js", "jno": "jo", "jnp": "jp"}


@dataclass(frozen=True)
class Spot:
    """Like instructions that one side has more of. The difference of their executions is what the change adds."""

    pre: tuple[int, ...] = ()
    post: tuple[int, ...] = ()


@dataclass(frozen=True)
class ChangedSymbol:
    name: str
    spots: tuple[Spot, ...]
    """For a function, its changed instructions: none if only registers or the order of blocks changed.
    For data, the instructions that refer to it and the functions that it newly or no longer points to."""


@dataclass(frozen=True)
class CodeDifference:
    functions: tuple[ChangedSymbol, ...] = ()
    data: tuple[ChangedSymbol, ...] = ()
    doubts: tuple[str, ...] = ()
    """Differences whose use cannot be counted."""
    modules: dict[str, "CodeDifference"] = field(default_factory=dict)
    """The modules that differ, by name. The fields above are about vmlinux."""
    structures: tuple[str, ...] = ()
    """Those whose members the source changes."""

    @property
    def is_same(self) -> bool:
        return not (self.functions or self.data or self.doubts or self.modules)


class FunctionText:
    """One function and the parts that the compiler split off it, spelled so that no address shows."""

    def __init__(self, vmlinux: Vmlinux, listings: Mapping[Span, Sequence[Instruction]]) -> None:
        self._vmlinux, self._spans = vmlinux, list(listings)
        alternatives = [each for span in listings for each in _alternatives_between(vmlinux, *span)]
        instructions = [each for listing in listings.values() for each in listing if not each.is_padding]
        instructions += (Instruction(each.site, _spelled_out(each)) for each in alternatives)
        instructions.sort(key=lambda each: each.address)
        self.addresses = [each.address for each in instructions]
        self.raw_texts = [each.text for each in instructions]
        self.texts = [NUMBER.sub(self._meaning, text) for text in self.raw_texts]

    @cached_property
    def rows(self) -> list[Row]:
        tables = line_tables_of(self._vmlinux)
        return [row for span in sorted(self._spans) for row in tables.rows_between(*span)]

    def source_of(self, index: int) -> tuple[str, int]:
        place = bisect_right(self.rows, self.addresses[index], key=lambda row: row.address)
        return (self.rows[place - 1].path, self.rows[place - 1].line) if place else ("", 0)

    def _meaning(self, number: re.Match[str]) -> str:
        value = int(number[0], 16)
        if value >> 32 not in (0, -1, LOW_32):
            return number[0]
        address = value & LOW_32
        if any(start <= address < end for start, end in self._spans):
            return f"@{bisect_left(self.addresses, address)}"
        meaning = self._vmlinux.describe(address)
        return number[0] if meaning is None else f"<{meaning}>"


def _alternatives_between(vmlinux: Vmlinux, start: int, end: int) -> list[Alternative]:
    every, site = alternatives_of(vmlinux), attrgetter("site")
    return every[bisect_left(every, start, key=site) : bisect_left(every, end, key=site)]


def _spelled_out(alternative: Alternative) -> str:
    return f"alternative {alternative.feature}: {'; '.join(each.text for each in alternative.replacement)}"


class FunctionDiff:
    def __init__(self, pre: FunctionText, post: FunctionText, hunks: HunksByPath) -> None:
        self._pre, self._post, self._hunks = pre, post, hunks
        self._old, self._new = list(pre.texts), post.texts
        if not self.is_same:
            self._follow_line_numbers()

    @property
    def is_same(self) -> bool:
        return len(self._old) == len(self._new) and not self._differing_places()

    def essential_spots(self) -> tuple[Spot, ...]:
        """Without what a compiler shuffles freely: registers, stack slots and the order of blocks."""
        if len(self._old) == len(self._new) and self._only_branches_differ():
            return self.all_spots()
        by_line: dict[tuple[str, str, int | None], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, (function, texts) in enumerate(((self._pre, self._old), (self._post, self._new))):
            for index, shape in enumerate(map(_shape, texts)):
                if not _BOOKKEEPING.match(shape):
                    path, line = function.source_of(index)
                    new_line = line if side else moved_line(self._hunks.get(path, ()), line)
                    by_line[shape, path, new_line][side].append(function.addresses[index])
        uneven = [(shape, old, new) for (shape, _, _), (old, new) in by_line.items() if len(old) != len(new)]
        by_shape: dict[str, Spot] = defaultdict(Spot)
        for shape, old, new in uneven:
            by_shape[shape] = Spot((*by_shape[shape].pre, *old), (*by_shape[shape].post, *new))
        # Where the numbers are even again, the instruction has only been credited to another line.
        return tuple(spot for spot in by_shape.values() if len(spot.pre) != len(spot.post))

    def all_spots(self) -> tuple[Spot, ...]:
        if len(self._old) == len(self._new):
            old = new = self._differing_places()
        else:
            before, after = ([_OWN_ADDRESS.sub("@", text) for text in texts] for texts in (self._old, self._new))
            edits = [edit for edit in SequenceMatcher(None, before, after).get_opcodes() if edit[0] != "equal"]
            old = [index for _, start, end, _, _ in edits for index in range(start, end)]
            new = [index for _, _, _, start, end in edits for index in range(start, end)]
        removed = (Spot(pre=(self._pre.addresses[index],)) for index in old)
        return (*removed, *(Spot(post=(self._post.addresses[index],)) for index in new))

    def _differing_places(self) -> list[int]:
        # A constant that happens to be an address may be described differently, though it is the same.
        return [
            index
            for index, (old, new) in enumerate(zip(self._old, self._new, strict=True))
            if old != new and not (self._pre.raw_texts[index] == self._post.raw_texts[index] and "'" not in old + new)
        ]

    def _only_branches_differ(self) -> bool:
        return all(self._old[index][0] == self._new[index][0] == "j" for index in self._differing_places())

    def _follow_line_numbers(self) -> None:
        """Give each `__LINE__` of the old function the value that it has in the new one."""
        lines = {(row.path, row.line) for row in self._pre.rows if row.path in self._hunks}
        moves: dict[int, set[int]] = defaultdict(set)
        for path, line in lines:
            for near in range(line - _LONGEST_MACRO_CALL, line + _LONGEST_MACRO_CALL + 1):
                if (moved := moved_line(self._hunks[path], near)) and moved != near:
                    moves[near].add(moved)
        shapes, is_aligned = set(map(_shape, self._new)), len(self._old) == len(self._new)
        for index, text in enumerate(self._old):
            path, line = self._pre.source_of(index)
            if moved_line(self._hunks.get(path, ()), line) is None or (is_aligned and text == self._new[index]):
                continue
            for number in _LINE_NUMBER.finditer(text):
                base, spell = (16, hex) if number[0].startswith("0x") else (10, str)
                for moved in moves.get(int(number[0], base), ()):
                    rewritten = text[: number.start()] + spell(moved) + text[number.end() :]
                    if _shape(rewritten) in shapes:
                        self._old[index] = rewritten


def _shape(text: str) -> str:
    mnemonic, space, operands = text.partition(" ")
    operands = _NO_OFFSET.sub("", _REGISTER_OR_SLOT.sub("R", _OWN_ADDRESS.sub("@", operands)))
    return _OPPOSITES.get(mnemonic, mnemonic) + space + operands
