"""Tier 3, first half: what differs between the machine code of two kernels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.built import Kernel, used_files_of
from patchwatt.kernel.change import FileChange
from patchwatt.prefilter.data_diff import BOOKKEEPING, compare_data
from patchwatt.prefilter.disassembly import NUMBER, Span, alternatives_of, disassemble
from patchwatt.prefilter.elf import Section, Vmlinux, vmlinux_of
from patchwatt.prefilter.function_diff import ChangedSymbol, CodeDifference, FunctionDiff, FunctionText, HunksByPath
from patchwatt.prefilter.modules import Modules, modules_of
from patchwatt.prefilter.suspects import Key, find_suspects, strings_of

_BOOT_STUB = re.compile(r"arch/[^/]+/boot/|drivers/firmware/efi/libstub/")
# These hold line numbers, or are derived from the code.
_BOOKKEEPING_SECTIONS = re.compile(r"__bug_table|\.notes|\.orc_|\.BTF|__dyndbg|\.eh_frame")


def compare_code(artifacts: Artifacts, pre: Kernel, post: Kernel, change: Sequence[FileChange]) -> CodeDifference:
    if (pre.image, pre.modules) == (post.image, post.modules):
        return CodeDifference()
    hunks = {file.path: file.hunks for file in change}
    boot_stub = list(_changes_to_boot_stub(artifacts, pre, post, change))
    difference = _compare(vmlinux_of(artifacts, pre), vmlinux_of(artifacts, post), hunks, boot_stub)
    modules = _compare_modules(modules_of(artifacts, pre), modules_of(artifacts, post), hunks)
    return replace(difference, modules={name: each for name, each in modules if not each.is_same})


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
    data, doubts = compare_data(old, new, suspects, code_differs=bool(functions))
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
        is_named = address < symbol.end or BOOKKEEPING.match(symbol.name)
        # Strings were compared through the code that uses them. This one holds a line number or the version.
        in_string = any(len(pre.string_at(address - back) or b"") >= max(back + 1, 4) for back in range(4))
        if not (is_named or in_string):
            return True
    return False
