"""A function's instructions, spelled so that they do not depend on where anything lies."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property

from patchwatt.prefilter.alternatives import Alternative, alternatives_of
from patchwatt.prefilter.counts import LOW_32
from patchwatt.prefilter.disassembly import NUMBER, Instruction, Span
from patchwatt.prefilter.elf import Vmlinux
from patchwatt.prefilter.line_table import Row, line_tables_of


class FunctionText:
    """One function, with the parts that the compiler split off it."""

    def __init__(self, vmlinux: Vmlinux, listings: Mapping[Span, Sequence[Instruction]]) -> None:
        self._vmlinux, self._spans = vmlinux, list(listings)
        alternatives = [each for span in listings for each in alternatives_between(vmlinux, *span)]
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


def alternatives_between(vmlinux: Vmlinux, start: int, end: int) -> list[Alternative]:
    every = alternatives_of(vmlinux)
    return every[bisect_left(every, start, key=_site) : bisect_left(every, end, key=_site)]


def _site(alternative: Alternative) -> int:
    return alternative.site


def _spelled_out(alternative: Alternative) -> str:
    return f"alternative {alternative.feature}: {'; '.join(each.text for each in alternative.replacement)}"
