"""DWARF line tables, versions 2 to 5, and where a debugger would stop in them.

They are decoded here, since pyelftools takes 6 times as long over the rows, and 20 times over a kernel's headers.
"""

import posixpath
import struct
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from elftools.dwarf.dwarfinfo import DWARFInfo

from patchwatt.base.errors import InfraError
from patchwatt.estimate.binary.elf import Vmlinux
from patchwatt.estimate.counts import LOW_32

_FORM_STRING, _FORM_UDATA = 0x08, 0x0F
_FORM_SIZES = {0x0B: 1, 0x05: 2, 0x06: 4, 0x07: 8, 0x1E: 16}
_STRING_SECTIONS = {0x0E: ".debug_str", 0x1F: ".debug_line_str"}
_PATH, _FOLDER = 1, 2


class Row(NamedTuple):
    address: int
    path: str
    line: int
    is_statement: bool


class _Reader:
    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at

    def fixed(self, size: int) -> int:
        self.at += size
        return int.from_bytes(self.data[self.at - size : self.at], "little")

    def leb(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def string(self) -> str:
        start, self.at = self.at, self.data.index(0, self.at) + 1
        return self.data[start : self.at - 1].decode(errors="replace")


class LineTables:
    def __init__(self, vmlinux: Vmlinux) -> None:
        self._vmlinux = vmlinux
        self._data = vmlinux.raw_section(".debug_line")
        if not self._data:
            raise InfraError(f"{vmlinux.path} has no line tables: it was built without debug information.")
        self._strings = {form: vmlinux.raw_section(name) for form, name in _STRING_SECTIONS.items()}
        self._rows: dict[int, list[Row]] = {}

    @cached_property
    def units(self) -> dict[int, list[str]]:
        """For each compilation unit's table, by its offset, the source files that it names."""
        units, offset = {}, 0
        while offset < len(self._data):
            units[offset] = self._files(offset)
            offset += 4 + struct.unpack_from("<I", self._data, offset)[0]
        return units

    def rows_in(self, path: str) -> Iterator[Row]:
        """Every piece of code made from this file, inlined copies too."""
        for offset, files in self.units.items():
            if path in files:
                yield from (row for row in self.rows_of_unit(offset) if row.path == path)

    def rows_between(self, start: int, end: int) -> list[Row]:
        """The rows of one function, in order of address."""
        unit = self._unit_at(start)
        if unit is None or "DW_AT_stmt_list" not in (top := self._dwarf.get_CU_at(unit).get_top_DIE()).attributes:
            return []
        rows = self.rows_of_unit(top.attributes["DW_AT_stmt_list"].value)
        return sorted((row for row in rows if start <= row.address < end), key=lambda row: row.address)

    def function_lines(self, path: str, address: int) -> set[int]:
        """The lines of this file on which the unit that holds `address` declares a function."""
        unit = self._unit_at(address)
        if unit is None:
            return set()
        top = self._dwarf.get_CU_at(unit).get_top_DIE()
        files = self.units[top.attributes["DW_AT_stmt_list"].value]
        functions = (die.attributes for die in top.iter_children() if die.tag == "DW_TAG_subprogram")
        return {
            each["DW_AT_decl_line"].value
            for each in functions
            if {"DW_AT_decl_file", "DW_AT_decl_line"} <= each.keys() and files[each["DW_AT_decl_file"].value] == path
        }

    def rows_of_unit(self, offset: int) -> list[Row]:
        if offset not in self._rows:
            self._rows[offset] = self.decode(offset)
        return self._rows[offset]

    def decode(self, offset: int) -> list[Row]:
        data, files, rows = self._data, self.units[offset], []
        _, reader, program = self._header(offset)
        starts_as_statement, line_base, line_range, first_special = struct.unpack_from("<?bBB", data, reader.at)
        operand_counts = data[reader.at + 3 : reader.at + 3 + first_special]
        end, reader.at = offset + 4 + struct.unpack_from("<I", data, offset)[0], program
        address, file, line, is_statement, is_linked = 0, 1, 1, starts_as_statement, False
        while reader.at < end:
            opcode = data[reader.at]
            reader.at += 1
            if opcode >= first_special or opcode == 1:
                if opcode != 1:
                    address += (opcode - first_special) // line_range
                    line += line_base + (opcode - first_special) % line_range
                if is_linked:
                    rows.append(Row(address, files[file], line, is_statement))
            elif opcode == 6:
                is_statement = not is_statement
            elif opcode == 3:
                line += reader.leb(signed=True)
            elif opcode == 4:
                file = reader.leb()
            elif opcode == 2:
                address += reader.leb()
            elif opcode == 8:
                address += (255 - first_special) // line_range
            elif opcode == 9:
                address += reader.fixed(2)
            elif opcode == 0:
                size, extended, operand = (size := reader.leb()), reader.fixed(1), reader.fixed(size - 1)
                if extended == 1:
                    file, line, is_statement = 1, 1, starts_as_statement
                elif extended == 2:  # The linker leaves the rows of code that it discarded, near address 0.
                    address, is_linked = operand & LOW_32, operand >= self._vmlinux.code_start
            else:
                for _ in range(operand_counts[opcode]):
                    reader.leb()
        return rows

    @cached_property
    def _dwarf(self) -> DWARFInfo:
        return self._vmlinux.elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)

    @cached_property
    def _ranges(self) -> list[tuple[int, int, int]]:
        table = self._dwarf.get_aranges()
        linked = (each for each in (table.entries if table else ()) if each.begin_addr >= self._vmlinux.code_start)
        return sorted((each.begin_addr & LOW_32, each.length, each.info_offset) for each in linked)

    def _unit_at(self, address: int) -> int | None:
        if not self._ranges:
            return None
        start, length, unit = self._ranges[bisect_right(self._ranges, (address + 1,)) - 1]
        return unit if start <= address < start + length else None

    def _header(self, offset: int) -> tuple[int, _Reader, int]:
        """The version, a reader at `default_is_stmt`, and where the program starts."""
        reader = _Reader(self._data, offset + 4)
        version = reader.fixed(2)
        reader.at += 2 if version >= 5 else 0
        program = reader.fixed(4) + reader.at
        reader.at += 2 if version >= 4 else 1
        return version, reader, program

    def _files(self, offset: int) -> list[str]:
        version, reader, _ = self._header(offset)
        reader.at += 3 + self._data[reader.at + 3]
        if version >= 5:
            folders = ["", *(str(entry[_PATH]) for entry in self._entries(reader)[1:])]
            return [_join(folders[int(entry.get(_FOLDER, 0))], entry[_PATH]) for entry in self._entries(reader)]
        folders, files = ["", *iter(reader.string, "")], [""]
        for name in iter(reader.string, ""):
            folder, _, _ = reader.leb(), reader.leb(), reader.leb()
            files.append(_join(folders[folder], name))
        return files

    def _entries(self, reader: _Reader) -> list[dict[int, int | str]]:
        fields = [(reader.leb(), reader.leb()) for _ in range(reader.fixed(1))]
        return [{kind: self._value(reader, form) for kind, form in fields} for _ in range(reader.leb())]

    def _value(self, reader: _Reader, form: int) -> int | str:
        if form in self._strings:
            return _Reader(self._strings[form], reader.fixed(4)).string()
        if form == _FORM_STRING:
            return reader.string()
        return reader.leb() if form == _FORM_UDATA else reader.fixed(_FORM_SIZES[form])


@lru_cache(maxsize=2)
def line_tables_of(vmlinux: Vmlinux) -> LineTables:
    return LineTables(vmlinux)


@lru_cache(maxsize=20_000)
def _join(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


def breakpoints(
    tables: LineTables, path: str, lines: Iterable[int], matters: Callable[[int], bool]
) -> dict[int, set[int]]:
    """The paper's rule: where a debugger would stop for a breakpoint on each line, in every inlined copy.

    A line without code of its own, such as an argument, stands for the next line with code in its function. Finding a
    function's bounds is slow, so that is done only if one of the next line's addresses `matters`.
    """
    wanted = list(lines)
    statements: dict[int, set[int]] = defaultdict(set)
    for row in tables.rows_in(path) if wanted else ():
        if row.is_statement:
            statements[row.line].add(row.address)
    with_code = sorted(statements)

    @cache
    def declarations_near(line: int) -> set[int]:
        return tables.function_lines(path, min(statements[line]))

    found = {}
    for line in wanted:
        if (place := bisect_left(with_code, line)) == len(with_code):
            continue
        following = with_code[place]
        if following == line or (
            any(map(matters, statements[following]))
            and not any(line < declared <= following for declared in declarations_near(following))
        ):
            found[line] = statements[following]
    return found
