"""The functions of a C file that an edit can affect, judged from its source alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from patchwatt.kernel.change import FileChange
from patchwatt.prefilter.cpu_dependence import CPU_TEST
from patchwatt.prefilter.outline import Item, Kind, outline

_HARMLESS = re.compile(
    r'# ?include ?[<"](?![^>"]*trace)[^>"]*\.h[>"]$'  # Tracing headers define code.
    r"|(EXPORT_SYMBOL\w*|MODULE_[A-Z_]+)\(.*\);$"
    r"|(?!typedef|.*__weak)[\w *]+[ *]_*[a-z]\w* ?\([^()=]*\);$"  # a prototype
    r"|(struct|union) \w+;$"
)
_DEFINITION = re.compile(r"# ?(define|undef) \w+")
_LOOP = re.compile(r"\b(for|while|goto)\b|for_?each")


class DoubtError(Exception):
    """The source does not tell which code a change affects."""


@dataclass(frozen=True)
class Edits:
    functions: list[Item]
    """As they were before the change. New static functions run only through these."""
    alters_code: bool
    may_add_loop: bool


def edits_of(file: FileChange, pre_source: bytes, post_source: bytes) -> Edits:
    pre, post = outline(pre_source), outline(post_source)
    if pre is None or post is None:
        raise DoubtError(f"the braces of {file.path} do not match")
    pre_texts, post_texts = {item.text for item in pre}, {item.text for item in post}
    old, new = _touched(pre, file.pre_lines, post_texts), _touched(post, file.post_lines, pre_texts)
    for item in (*old, *new):
        if item.kind is not Kind.FUNCTION and not _HARMLESS.match(item.text):
            raise DoubtError(f"{file.path} changes outside its functions, at line {item.lines[0]}")
        if CPU_TEST.search(item.text):
            raise DoubtError(f"{item.name} tests what the CPU has")
    old, new = ([item for item in items if item.kind is Kind.FUNCTION] for items in (old, new))
    if any(_DEFINITION.search(item.text) for item in (*old, *new)):
        raise DoubtError(f"a changed function of {file.path} defines a macro")
    for item in new:
        twins = (each for each in pre if each.text == item.text or (each in old and each.name == item.name))
        is_known = any(each.guards == item.guards for each in twins)
        if not (is_known or _is_new_helper(item, pre_source)):
            raise DoubtError(f"{item.name} is new, and may be called from elsewhere")
    commented = [item for item in pre if item not in old and any(item.text == each.text for each in new)]
    post_lines = post_source.split(b"\n")
    return Edits(
        [*old, *commented],
        alters_code=any(item.text not in pre_texts & post_texts for item in (*old, *new)),
        may_add_loop=any(_LOOP.search(post_lines[line - 1].decode("latin-1")) for line in file.post_lines),
    )


def _touched(items: Sequence[Item], lines: Sequence[int], other_side: set[str]) -> list[Item]:
    # An item can also vanish untouched, into a comment.
    changed = set(lines)
    return [item for item in items if item.text not in other_side or not changed.isdisjoint(item.lines)]


def _is_new_helper(function: Item, pre_source: bytes) -> bool:
    is_static = "static" in function.text.partition(function.name)[0].split()
    return is_static and not re.search(rb"\b%b\b" % re.escape(function.name.encode("latin-1")), pre_source)
