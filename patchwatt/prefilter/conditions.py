"""Preprocessor conditions, as far as a config alone decides them."""

import re
from collections.abc import Iterable, Mapping

Guards = tuple[tuple[str, bool], ...]
"""The conditions around a piece of source, outermost first, each with the value that lets it be compiled."""

_DIRECTIVE = re.compile(r"# ?(ifdef|ifndef|if|elif|else|endif)\b ?(.*)")
_TERM = re.compile(r"(!?) ?(defined|IS_ENABLED) ?(?:\( ?CONFIG_(\w+) ?\)|CONFIG_(\w+))")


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


def options_hiding(source: str, lines: Iterable[int], options: Mapping[str, str]) -> list[str]:
    """The options that are off, and that these lines of a file test or are compiled only with."""
    wanted, nesting, tested, joined = set(lines), Nesting(), [], ""
    for number, line in enumerate(source.split("\n"), start=1):
        if number in wanted:
            tested += [line, *(guard[0] for guard in nesting.guards if is_configured_out((guard,), options))]
        joined += f"{line}\n"
        if not line.endswith("\\"):
            nesting.follow(joined)
            joined = ""
    names = (term[3] or term[4] for text in tested for term in _TERM.finditer(text))
    return [f"CONFIG_{name}" for name in names if options.get(name, "n") == "n"]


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
