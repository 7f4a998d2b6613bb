"""Tier 3, first half: what differs between the machine code of two kernels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from patchwatt.base.store.artifacts import Artifacts
from patchwatt.estimate.binary.disassembly import (
    NUMBER,
    Instruction,
    Span,
    alternatives_of,
    disassemble,
    instructions_around,
    possible_references,
)
from patchwatt.estimate.binary.elf import Section, Symbol, Vmlinux, vmlinux_of
from patchwatt.estimate.binary.function_diff import (
    ChangedSymbol,
    CodeDifference,
    FunctionDiff,
    FunctionText,
    HunksByPath,
    Spot,
)
from patchwatt.estimate.binary.modules import Modules, modules_of
from patchwatt.estimate.binary.suspects import Key, find_suspects, strings_of
from patchwatt.estimate.counts import LOW_32
from patchwatt.kernel.change import FileChange
from patchwatt.kernel.variant import Kernel, used_files_of

_BOOT_STUB = re.compile(r"arch/[^/]+/boot/|drivers/firmware/efi/libstub/")
# These hold line numbers, or are derived from the code.
_BOOKKEEPING_SECTIONS = re.compile(r"__bug_table|\.notes|\.orc_|\.BTF|__dyndbg|\.eh_frame")
_BOOKKEEPING_DATA = re.compile(
    r"linux_(proc_)?banner|init_uts_ns|vermagic|kallsyms_|kernel_headers_data|__UNIQUE_ID_ddebug"
)
"""Data that holds the version, the build's date, symbol addresses or line numbers."""

_PAGE_TABLE = re.compile(r"_pgt$")
_KERNEL_MAP = 0x80000000

Content = tuple[str | bytes, ...]
"""Word by word: what a pointer points to, or plain bytes."""


def compare_code(artifacts: Artifacts, pre: Kernel, post: Kernel, change: Sequence[FileChange]) -> CodeDifference:
    if (pre.image, pre.modules) == (post.image, post.modules):
        return CodeDifference()
    hunks = {file.path: file.hunks for file in change}
    boot_stub = list(_changes_to_boot_stub(artifacts, pre, post, change))
    difference = _compare(vmlinux_of(artifacts, pre), vmlinux_of(artifacts, post), hunks, boot_stub)
    modules = _compare_modules(modules_of(artifacts, pre), modules_of(artifacts, post), hunks)
    structures = tuple(dict.fromkeys(name for file in change for name in file.structures))
    return replace(
        difference, modules={name: each for name, each in modules if not each.is_same}, structures=structures
    )


def _compare_modules(pre: Modules, post: Modules, hunks: HunksByPath) -> Iterator[tuple[str, CodeDifference]]:
    for name in sorted(pre.names | post.names):
        if name not in pre.names or name not in post.names:
            yield name, CodeDifference(doubts=("only one kernel has it",))
        elif pre.content(name) != post.content(name):
            loads_alike = pre.reasons_to_load(name) == post.reasons_to_load(name)
            doubts = [] if loads_alike else ["its aliases or dependencies differ"]
            yield name, _compare(pre.linked(name), post.linked(name), hunks, doubts)


def _compare(old: Vmlinux, new: Vmlinux, hunks: HunksByPath, known_doubts: list[str]) -> CodeDifference:
    suspects = find_suspects(old, new) | _with_changed_alternatives(old, new)
    functions = _changed_functions(old, new, suspects, hunks)
    data, doubts = _compare_data(old, new, suspects, code_differs=bool(functions))
    doubts += known_doubts
    if not (doubts or any(symbol.spots for symbol in (*functions, *data))):
        doubts += (f"the data {symbol.name} was added or removed, and no code changed with it" for symbol in data)
        doubts += _unnamed_differences(old, new)
    return CodeDifference(tuple(functions), tuple(data), tuple(doubts))


def _changed_functions(
    pre: Vmlinux, post: Vmlinux, suspects: Collection[Key], hunks: HunksByPath
) -> list[ChangedSymbol]:
    old, new = _texts(pre, suspects), _texts(post, suspects)
    diffs = {
        name: FunctionDiff(old.get(name) or FunctionText(pre, {}), new.get(name) or FunctionText(post, {}), hunks)
        for name in sorted(old.keys() | new.keys())
    }
    differing = {name: diff for name, diff in diffs.items() if not diff.is_same}
    essential = [ChangedSymbol(name, diff.essential_spots()) for name, diff in differing.items()]
    if any(function.spots for function in essential):
        return essential
    # What looked like shuffled registers is then the change itself, such as two swapped operands.
    return [ChangedSymbol(name, diff.all_spots()) for name, diff in differing.items()]


def _texts(vmlinux: Vmlinux, suspects: Collection[Key]) -> dict[str, FunctionText]:
    """`f.cold`, `f.part` and `f.isra` go with `f`."""
    wanted = {(name.partition(".")[0], file) for name, file, _ in suspects}
    names = {name for name, _ in wanted}
    parts: dict[str, list[Span]] = defaultdict(list)
    for symbol in vmlinux.symbols:
        name, dot, _ = symbol.name.partition(".")
        if symbol.is_code and name in names and (dot or not symbol.key[1] or (name, symbol.key[1]) in wanted):
            parts[name].append((symbol.start, symbol.end))
    listings = disassemble(vmlinux, (span for spans in parts.values() for span in spans))
    return {name: FunctionText(vmlinux, {span: listings[span] for span in spans}) for name, spans in parts.items()}


def _with_changed_alternatives(pre: Vmlinux, post: Vmlinux) -> set[Key]:
    def spelled(vmlinux: Vmlinux) -> Iterator[tuple[Key, int, int, str]]:
        for site, feature, replacement in alternatives_of(vmlinux):
            if owner := vmlinux.symbol_at(site):
                texts = (NUMBER.sub("", each.text) for each in replacement)
                numbers = (vmlinux.describe(number) or number for each in replacement for number in each.numbers)
                yield owner.key, site - owner.start, feature, repr([*texts, *numbers])

    return {key for key, _, _, _ in set(spelled(pre)) ^ set(spelled(post))}


def _changes_to_boot_stub(
    artifacts: Artifacts, pre: Kernel, post: Kernel, change: Sequence[FileChange]
) -> Iterator[str]:
    used = {**used_files_of(artifacts, pre), **used_files_of(artifacts, post)}
    for file in change:
        users = used.get(file.path, ())
        if _BOOT_STUB.match(file.path) or (users and all(map(_BOOT_STUB.match, users))):
            yield f"{file.path} is part of the boot stub, which runs before anything is counted"


def _unnamed_differences(pre: Vmlinux, post: Vmlinux) -> Iterator[str]:
    """The last check before "same": bytes that belong to no symbol, such as jump tables and exception tables."""
    if _layout(pre) != _layout(post):
        return  # Shifted by a longer version string or line number, such bytes cannot be compared.
    for old in pre.sections.values():
        new = post.section_named(old.name)
        if _BOOKKEEPING_SECTIONS.match(old.name) or (new and new.content == old.content):
            continue
        if new is None or len(new.content) != len(old.content) or _has_unnamed_difference(pre, old, new):
            yield f"the section {old.name} differs outside any function or variable"


def _layout(vmlinux: Vmlinux) -> list[Span]:
    strings = [(start, start + len(text)) for start, text in strings_of(vmlinux).items() if len(text) >= 4]
    return [*((each.start, each.end) for each in vmlinux.symbols), *strings]


def _has_unnamed_difference(pre: Vmlinux, old: Section, new: Section) -> bool:
    for offset in np.flatnonzero(np.frombuffer(old.content, np.uint8) != np.frombuffer(new.content, np.uint8)).tolist():
        address = old.start + offset
        symbol = pre.symbol_before(address)
        is_named = address < symbol.end or _BOOKKEEPING_DATA.match(symbol.name)
        # Strings were compared through the code that uses them. This one holds a line number or the version.
        in_string = any(len(pre.string_at(address - back) or b"") >= max(back + 1, 4) for back in range(4))
        if not (is_named or in_string):
            return True
    return False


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


def _compare_data(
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
    wanted = {key[:2] for key in suspects if not _BOOKKEEPING_DATA.match(key[0])}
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
