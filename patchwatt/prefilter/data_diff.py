"""Which initialised data a change alters, and the instructions through which its use can be counted."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from patchwatt.prefilter.counts import LOW_32
from patchwatt.prefilter.disassembly import Instruction, instructions_around, possible_references
from patchwatt.prefilter.elf import Symbol, Vmlinux
from patchwatt.prefilter.function_diff import ChangedSymbol, Spot
from patchwatt.prefilter.suspects import Key

BOOKKEEPING = re.compile(r"linux_(proc_)?banner|init_uts_ns|vermagic|kallsyms_|kernel_headers_data|__UNIQUE_ID_ddebug")
"""Data that holds the version, the build's date, symbol addresses or line numbers."""

_PAGE_TABLE = re.compile(r"_pgt$")
_KERNEL_MAP = 0x80000000

Content = tuple[str | bytes, ...]
"""Word by word: what a pointer points to, or plain bytes."""


@dataclass(frozen=True)
class _Object:
    vmlinux: Vmlinux
    symbol: Symbol

    @property
    def raw(self) -> bytes:
        return self.vmlinux.read(self.symbol.start, self.symbol.end).ljust(self.symbol.end - self.symbol.start, b"\0")

    def words(self) -> Iterator[tuple[bytes, int]]:
        """Each word, and its value as an address: 0 if it cannot be one."""
        raw, size = self.raw, self.vmlinux.pointer_size
        for word in (raw[at : at + size] for at in range(0, len(raw), size)):
            value = int.from_bytes(word, "little")
            yield word, value & LOW_32 if len(word) == size and value >> 32 in (0, LOW_32) else 0

    def content(self) -> Content:
        # Page tables hold physical addresses.
        shift = _KERNEL_MAP if _PAGE_TABLE.search(self.symbol.name) else 0
        return tuple(self._label(address + shift) or word for word, address in self.words())

    def functions(self) -> dict[int, Symbol]:
        """The functions that it points to, by the word's position."""
        targets = ((index, self.vmlinux.symbol_at(address)) for index, (_, address) in enumerate(self.words()))
        return {index: target for index, target in targets if target and target.is_code}

    def _label(self, address: int) -> str | None:
        target = self.vmlinux.symbol_at(address)
        return target.name if target and target.is_code else self.vmlinux.describe(address)


def compare_data(
    pre: Vmlinux, post: Vmlinux, suspects: Collection[Key], code_differs: bool
) -> tuple[list[ChangedSymbol], list[str]]:
    """The changed objects, and doubts about those whose use cannot be counted."""
    changed, doubts, revalued = [], [], []
    for old, new in _changed_objects(pre, post, suspects):
        if old is None or new is None or (code_differs and _only_layout_differs(old, new)):
            # Code that uses a new object, or a new layout, has changed itself.
            changed.append(ChangedSymbol(next(each for each in (new, old) if each).symbol.name, ()))
        elif new.raw.startswith(b"\x7fELF"):
            doubts.append("the vdso differs, and it runs in user space, where nothing is counted")
        elif spots := _changed_function_pointers(old, new):
            changed.append(ChangedSymbol(new.symbol.name, spots))
        else:
            revalued.append(new.symbol)
    places = possible_references(post, ((symbol.start, symbol.end) for symbol in revalued))
    instructions = [(each, each.numbers) for each in instructions_around(post, places)]
    pointers = [_word(post, at) for at in places if (section := post.section_at(at)) and not section.is_code]
    for symbol in revalued:
        inside = range(symbol.start, symbol.end)
        users = [each for each, numbers in instructions if any(number in inside for number in numbers)]
        changed.append(ChangedSymbol(symbol.name, tuple(Spot(post=(each.address,)) for each in users)))
        if not _is_countable(post, symbol, users, any(pointer in inside for pointer in pointers)):
            doubts.append(f"the data {symbol.name} differs, and it may be read through pointers")
    return changed, doubts


def _changed_objects(
    pre: Vmlinux, post: Vmlinux, suspects: Collection[Key]
) -> Iterator[tuple[_Object | None, _Object | None]]:
    """Objects of one name in one file are paired by content, as their numbers and order mean nothing."""
    families: dict[tuple[str, str], tuple[list[_Object], list[_Object]]] = defaultdict(lambda: ([], []))
    wanted = {key[:2] for key in suspects if not BOOKKEEPING.match(key[0])}
    for side, vmlinux in enumerate((pre, post)):
        for symbol in vmlinux.symbols:
            if symbol.key[:2] in wanted and not symbol.is_code and symbol.end > symbol.start:
                families[symbol.key[:2]][side].append(_Object(vmlinux, symbol))
    for family in families.values():
        old, new = ({each.content(): each for each in side} for side in family)
        gone = [each for content, each in old.items() if content not in new]
        come = [each for content, each in new.items() if content not in old]
        if len(gone) == len(come):
            yield from (pair for pair in zip(gone, come, strict=True) if not _is_same_numbers(*pair))
        else:
            yield from ((each, None) for each in gone)
            yield from ((None, each) for each in come)


def _is_same_numbers(old: _Object, new: _Object) -> bool:
    """Constants that happen to be addresses may be described differently."""
    words = zip(old.content(), new.content(), strict=True)
    return old.raw == new.raw and not any(before != after and str(before).startswith("b") for before, after in words)


def _only_layout_differs(old: _Object, new: _Object) -> bool:
    def without_zeros(content: Content) -> bytes:
        return b"".join(word.encode() if isinstance(word, str) else word.replace(b"\0", b"") for word in content)

    return len(old.raw) != len(new.raw) and without_zeros(old.content()) == without_zeros(new.content())


def _changed_function_pointers(old: _Object, new: _Object) -> tuple[Spot, ...]:
    """The entries of the functions, if pointers to them are all that differs."""
    if len(old.raw) != len(new.raw):
        return ()
    before, after = old.functions(), new.functions()
    differing = {index for index, (a, b) in enumerate(zip(old.content(), new.content(), strict=True)) if a != b}
    if not differing <= before.keys() | after.keys():
        return ()
    removed = (Spot(pre=(before[index].start,)) for index in sorted(differing & before.keys()))
    return (*removed, *(Spot(post=(after[index].start,)) for index in sorted(differing & after.keys())))


def _is_countable(vmlinux: Vmlinux, symbol: Symbol, users: list[Instruction], data_points_to_it: bool) -> bool:
    readers = [each for each in users if not _takes_address(each, symbol)]
    size, text = symbol.end - symbol.start, vmlinux.string_at(symbol.start)
    if size <= vmlinux.pointer_size and readers:
        return True  # A plain variable. A sysctl may point to it, but the code that depends on it reads it by name.
    is_message = text is not None and len(text) + 1 == size
    return bool(users) and not data_points_to_it and (is_message or readers == users)


def _takes_address(instruction: Instruction, symbol: Symbol) -> bool:
    immediates = (int(number, 16) & LOW_32 for number in re.findall(r"\$(0x[0-9a-f]+)", instruction.text))
    return instruction.text.startswith("lea") or any(symbol.start <= value < symbol.end for value in immediates)


def _word(vmlinux: Vmlinux, address: int) -> int:
    return int.from_bytes(vmlinux.read(address, address + 4), "little")
