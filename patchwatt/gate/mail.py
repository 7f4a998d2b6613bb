"""A summary for a commit message or a kernel mailing list: ASCII in 72 columns.

All but the first line is indented, so that git takes none for a comment, a trailer or the start of the patch.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from patchwatt.formats import one_line, printable
from patchwatt.gate.summary import FIGURES, Summary

WIDTH = 72
_INDENT = "  "
_SPELLED = str.maketrans({"±": "+/-", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "µ": "u"})
_WITH_LOCAL_PATHS = ("Repeat with", "Energy", "Files")


def as_mail(summary: Summary) -> str:
    return "\n\n".join("\n".join(map(printable, lines)) for lines in _paragraphs(summary) if lines) + "\n"


def _paragraphs(summary: Summary) -> Iterator[list[str]]:
    yield _wrapped(f"{summary.title}:", first="")
    yield _wrapped(summary.outcome) + [part for line in summary.evidence.splitlines() for part in _wrapped(line)]
    for section in summary.sections:
        yield _wrapped(f"{section.title}:")
        yield [*_table(section.rows)]
    if decision := summary.decision:
        yield _wrapped(" ".join([f"{decision.headline}.", *decision.reasons]))
    yield _wrapped(" ".join(summary.notes))
    yield [
        line
        for label, text in summary.provenance
        if label not in _WITH_LOCAL_PATHS
        for line in _wrapped(text, f"{_INDENT}{label + ':':<13}", _INDENT + " " * 13)
    ]


def _table(rows: Sequence[dict[str, str]]) -> Iterator[str]:
    """A benchmark's name that does not fit gets lines of its own."""
    first, *others = columns = [name for name in rows[0] if name != "gate"]
    lines = [{name: name for name in columns}, *({name: _ascii(row[name]) for name in columns} for row in rows)]
    widths = {name: max(len(line[name]) for line in lines) for name in columns}
    room = min(widths[first], WIDTH - len(_INDENT) - sum(widths[name] + 2 for name in others))
    for line in lines:
        name = line[first]
        if len(name) > room:
            yield from _wrapped(name)
            name = ""
        cells = (f"{line[each]:{'>' if each in FIGURES else '<'}{widths[each]}}" for each in others)
        text = f"{_INDENT}{name.ljust(room)}  {'  '.join(cells)}".rstrip()
        yield from [text] if len(text) <= WIDTH else _wrapped(text)


def _wrapped(text: str, first: str = _INDENT, later: str = _INDENT) -> list[str]:
    text = re.sub(r"(?<=\d) %", "%", _ascii(text))
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def _ascii(text: str) -> str:
    apart = unicodedata.normalize("NFKD", one_line(text).translate(_SPELLED))
    letters = (each for each in apart if not unicodedata.combining(each))
    return re.sub(r"[^ -~]", "?", " ".join("".join(letters).split()))
