"""Instructions of chosen pieces of a kernel, from one run of objdump."""

import re
import tempfile
from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from patchwatt.prefilter.counts import LOW_32
from patchwatt.prefilter.elf import Vmlinux
from patchwatt.processes import output_of

Span = tuple[int, int]

NUMBER = re.compile(r"-?0x[0-9a-f]+")
_LINE = re.compile(r"^ *([0-9a-f]+):\t(.*)$", re.MULTILINE)
_BRANCH = re.compile(r"((?:\w+ )?(?:j[a-z]+|call[lq]?|loop[a-z]*|xbeginq?) )(0x[0-9a-f]+)$")
_RIP_RELATIVE = re.compile(r"(.*?)-?0x[0-9a-f]+\(%rip\)(.*) # (0x[0-9a-f]+)$")
_PADDING = re.compile(r"((data16|cs) )*nop|int3|xchg %ax,%ax|lea (%cs:)?0x0\((%e[sd]i)(,%eiz,1)?\),\4$")
_SEPARATOR = b"\x90" * 16  # Longer than any instruction, so a piece that ends in data does not garble the next.


class Instruction(NamedTuple):
    address: int
    text: str
    """With relative addresses made absolute."""

    @property
    def numbers(self) -> list[int]:
        return [int(number, 16) & LOW_32 for number in NUMBER.findall(self.text)]

    @property
    def target(self) -> int | None:
        """Where a direct jump or call leads."""
        branch = _BRANCH.match(self.text)
        return int(branch[2], 16) if branch else None

    @property
    def is_padding(self) -> bool:
        return _PADDING.match(self.text) is not None


def disassemble(vmlinux: Vmlinux, spans: Iterable[Span]) -> dict[Span, list[Instruction]]:
    listings: dict[Span, list[Instruction]] = {span: [] for span in spans}
    if not listings:
        return listings
    pieces, offsets, joined = list(listings), [], bytearray()
    for start, end in pieces:
        offsets.append(len(joined))
        joined += vmlinux.read(start, end) + _SEPARATOR
    for line in _LINE.finditer(_objdump(joined, vmlinux.pointer_size)):
        offset = int(line[1], 16)
        index = bisect_right(offsets, offset) - 1
        start, end = pieces[index]
        shift = start - offsets[index]
        if offset + shift < end:
            listings[start, end].append(Instruction(offset + shift, _placed(" ".join(line[2].split()), shift)))
    return listings


def _objdump(code: bytearray, pointer_size: int) -> str:
    machine = "i386:x86-64" if pointer_size == 8 else "i386"
    with tempfile.TemporaryDirectory(prefix="patchwatt-code-") as folder:
        file = Path(folder, "code")
        file.write_bytes(code)
        return output_of(["objdump", "-D", "-z", "--no-show-raw-insn", "-b", "binary", "-m", machine, file])


def _placed(text: str, shift: int) -> str:
    if branch := _BRANCH.match(text):
        return f"{branch[1]}{(int(branch[2], 16) + shift) & LOW_32:#x}"
    if "%rip" in text and (operand := _RIP_RELATIVE.match(text)):
        return f"{operand[1]}{(int(operand[3], 16) + shift) & LOW_32:#x}{operand[2]}"
    return text
