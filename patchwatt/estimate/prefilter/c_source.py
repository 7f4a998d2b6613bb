"""The top-level items of a C file, and their preprocessor conditions as far as a config alone decides them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

Guards = tuple[tuple[str, bool], ...]
"""The conditions around a piece of source, outermost first, each with the value that lets it be compiled."""

_DIRECTIVE = re.compile(r"# ?(ifdef|ifndef|if|elif|else|endif)\b ?(.*)")
_TERM = re.compile(r"(!?) ?(defined|IS_ENABLED) ?(?:\( ?CONFIG_(\w+) ?\)|CONFIG_(\w+))")
_LITERAL = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_COMMENT_OR_LITERAL = re.compile(rf"/\*.*?\*/|//[^\n]*|{_LITERAL}", re.DOTALL)
_STRUCTURE = re.compile(rf"[{{}};]|^[ \t]*#(?:[^\n\\]|\\.)*|{_LITERAL}", re.DOTALL | re.MULTILINE)
_TOKEN = re.compile(rf"{_LITERAL}|\w+|\+\+|--|&&|[^\s\\]")
# A call or arithmetic. A plain assignment often has no code of its own, although it runs.
_STATEMENT = re.compile(r"\s+(?!static\b|__acquires|__releases)\S.*?(\b\(|\);|[-+|&]=|\+\+|--)")
_GOES_ON = tuple(",(=?&|+-*")
_NOT_SPACE = re.compile(r"\S")
_CALLED_NAME = re.compile(r"\b(?!__attribute__|__printf|__aligned|__section)([A-Z][A-Z\d_]*\(\w+|\w+(?= ?\())")


class Nesting:
    """Follows a file's directives."""

    def __init__(self) -> None:
        self._blocks: list[Guards] = []

    @property
    def guards(self) -> Guards:
        return tuple(guard for block in self._blocks for guard in block)

    def follow(self, directive: str) -> None:
        if not (found := _DIRECTIVE.match(" ".join(directive.replace("\\\n", " ").split()))):
            return
        keyword, condition = found.groups()
        if keyword.startswith("if"):
            self._blocks.append(((condition if keyword == "if" else f"defined {condition}", keyword != "ifndef"),))
        elif self._blocks:
            *earlier, (last, wanted) = self._blocks.pop()
            if keyword != "endif":
                self._blocks.append((*earlier, (last, not wanted), (condition if keyword == "elif" else "1", True)))


def is_configured_out(guards: Guards, options: Mapping[str, str]) -> bool:
    """False where it cannot be told."""
    return any(_value_of(condition, options) == (not wanted) for condition, wanted in guards)


def without_comments(source: bytes) -> str:
    """Every line keeps its number."""
    return _COMMENT_OR_LITERAL.sub(_without_comment, source.decode("latin-1"))


def tokens(source: bytes) -> list[str]:
    return _TOKEN.findall(without_comments(source))


def options_hiding(source: bytes, lines: Iterable[int], options: Mapping[str, str]) -> list[str]:
    """The options that are off, and that these lines of a file test or are compiled only with."""
    wanted, nesting, tested, joined = set(lines), Nesting(), [], ""
    for number, line in enumerate(without_comments(source).split("\n"), start=1):
        if number in wanted and line.strip():
            tested += [line, *(guard[0] for guard in nesting.guards if is_configured_out((guard,), options))]
        joined += f"{line}\n"
        if not line.endswith("\\"):
            nesting.follow(joined)
            joined = ""
    return options_off_in("\n".join(tested), options)


def options_off_in(text: str, options: Mapping[str, str]) -> list[str]:
    names = (term[3] or term[4] for term in _TERM.finditer(text))
    return [f"CONFIG_{name}" for name in names if options.get(name, "n") == "n"]


def has_dropped_statements(source: bytes, runs: Iterable[range], lines_with_code: Collection[int]) -> bool:
    """Whether one of these runs of lines holds a function's statements, and the compiler made nothing of it."""
    code = ["", *without_comments(source).split("\n")]
    bodies = {line for item in outline(source) or () if item.kind is Kind.FUNCTION for line in item.lines}
    for run in runs:
        if any(line in bodies and _STATEMENT.match(code[line]) for line in run):
            first = run.start
            while code[first - 1].rstrip().endswith(_GOES_ON):  # A statement's code counts for its first line.
                first -= 1
            if not any(line in lines_with_code for line in range(first, run.stop)):
                return True
    return False


def _value_of(condition: str, options: Mapping[str, str]) -> bool | None:
    if "(" in _TERM.sub("", condition) or "?" in condition:
        return None
    alternatives = ([_term(each.strip(), options) for each in part.split("&&")] for part in condition.split("||"))
    return _combined((_combined(terms, decisive=False) for terms in alternatives), decisive=True)


def _combined(values: Iterable[bool | None], *, decisive: bool) -> bool | None:
    seen = set(values)
    return decisive if decisive in seen else None if None in seen else not decisive


def _term(text: str, options: Mapping[str, str]) -> bool | None:
    if not (term := _TERM.fullmatch(text)):
        return {"0": False, "1": True}.get(text)
    value = options.get(term[3] or term[4], "n")
    # A module's option is defined under another name.
    return (value not in (("n", "m") if term[2] == "defined" else ("n",))) != bool(term[1])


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
    code = without_comments(source)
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
