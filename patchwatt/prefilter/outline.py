"""The top-level items of a C file: functions, declarations and preprocessor lines."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from patchwatt.prefilter.conditions import Guards, Nesting

_LITERAL = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_COMMENT_OR_LITERAL = re.compile(rf"/\*.*?\*/|//[^\n]*|{_LITERAL}", re.DOTALL)
_STRUCTURE = re.compile(rf"[{{}};]|^[ \t]*#(?:[^\n\\]|\\.)*|{_LITERAL}", re.DOTALL | re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")
_CALLED_NAME = re.compile(r"\b(?!__attribute__|__printf|__aligned|__section)([A-Z][A-Z\d_]*\(\w+|\w+(?= ?\())")


class Kind(Enum):
    FUNCTION = auto()
    DECLARATION = auto()
    DIRECTIVE = auto()


@dataclass(frozen=True)
class Item:
    kind: Kind
    text: str
    """Without comments, and with single spaces."""
    lines: range
    guards: Guards

    @property
    def name(self) -> str:
        """A function's name, or for one that a macro defines, such as `SYSCALL_DEFINE1(close`, enough to tell it."""
        name = _CALLED_NAME.search(self.text)
        return name[0] if name else self.text[:40]


@lru_cache(maxsize=64)
def outline(source: bytes) -> tuple[Item, ...] | None:
    """None if the braces do not match, as they may not across `#else`."""
    code = _COMMENT_OR_LITERAL.sub(_without_comment, source.decode("latin-1"))
    items: list[Item] = []
    nesting = Nesting()
    start, line, depth, is_function = 0, 1, 0, False

    def close(kind: Kind, end: int) -> None:
        nonlocal start, line
        if first := _NOT_SPACE.search(code, start, end):
            first_line = line + code.count("\n", start, first.start())
            last_line = first_line + code.count("\n", first.start(), end)
            text = " ".join(code[start:end].split())
            items.append(Item(kind, text, range(first_line, last_line + 1), nesting.guards))
        start, line = end, line + code.count("\n", start, end)

    for token in _STRUCTURE.finditer(code):
        mark = token[0].lstrip()[0]
        if mark == "{":
            if depth == 0:
                head = code[start : token.start()].rstrip()
                is_function = head.endswith(")") and "=" not in head
            depth += 1
        elif mark == "}":
            depth -= 1
            if depth < 0:
                return None
            if depth == 0 and is_function:
                close(Kind.FUNCTION, token.end())
        elif depth == 0 and mark == ";":
            close(Kind.DECLARATION, token.end())
        elif mark == "#":
            if depth == 0:
                close(Kind.DECLARATION, token.start())
                close(Kind.DIRECTIVE, token.end())
            nesting.follow(token[0])
    close(Kind.DECLARATION, len(code))
    return None if depth else tuple(items)


def _without_comment(found: re.Match[str]) -> str:
    return found[0] if found[0][0] in "\"'" else " " + "\n" * found[0].count("\n")
