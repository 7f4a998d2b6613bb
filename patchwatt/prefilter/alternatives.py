"""The instructions that Linux swaps at boot, depending on the CPU."""

import struct
from functools import lru_cache
from typing import NamedTuple

from patchwatt.prefilter.counts import LOW_32
from patchwatt.prefilter.disassembly import Instruction, disassemble
from patchwatt.prefilter.elf import Section, Vmlinux

# `struct alt_instr` by its size: site, replacement, feature, the replacement's length.
_LAYOUTS = (struct.Struct("<iiHxB"), struct.Struct("<iiHxBx"), struct.Struct("<iiIxB"))


class Alternative(NamedTuple):
    site: int
    feature: int
    replacement: list[Instruction]


@lru_cache(maxsize=2)
def alternatives_of(vmlinux: Vmlinux) -> list[Alternative]:
    """In order of their sites."""
    table = vmlinux.section_named(".altinstructions")
    entries = _entries(vmlinux, table) if table else []
    listings = disassemble(vmlinux, (span for _, _, span in entries))
    found = (Alternative(site, feature, listings[span]) for site, feature, span in entries)
    return sorted(found, key=lambda alternative: alternative.site)


def _entries(vmlinux: Vmlinux, table: Section) -> list[tuple[int, int, tuple[int, int]]]:
    """Read with the one layout that puts every site in code."""
    for layout in _LAYOUTS:
        if len(table.content) % layout.size:
            continue
        entries = []
        for index, (site, replacement, feature, length) in enumerate(layout.iter_unpack(table.content)):
            here = table.start + index * layout.size
            start = (here + 4 + replacement) & LOW_32
            entries.append(((here + site) & LOW_32, feature, (start, start + length)))
        if all((section := vmlinux.section_at(site)) and section.is_code for site, _, _ in entries):
            return entries
    return []
