"""A summary for a pull request or a CI job's page. Outside text stays text."""

import re
from collections.abc import Iterable, Iterator

from patchwatt.formats import lines_of, one_line, printable
from patchwatt.gate.summary import FIGURES, Summary

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$!]|^[-+=]|(?<=^\d)[.)]")
# Forges make links and mentions of these even when they are escaped.
_LINK = re.compile(r"(?<=@)(?=\w)|(?<=:)(?=//)|(?<=\bwww)(?=\.)")


def as_markdown(summary: Summary) -> str:
    return "\n\n".join(filter(None, _blocks(summary))) + "\n"


def _blocks(summary: Summary) -> Iterator[str]:
    yield f"## {_text(summary.title)}"
    if summary.decision:
        yield f"**{summary.decision.headline}**"
        yield _list(summary.decision.reasons)
    yield _text(summary.outcome)
    yield _code(lines_of(summary.evidence))
    for section in summary.sections:
        yield f"### {_text(section.title)}"
        columns = list(section.rows[0])
        rule = ["---:" if name in FIGURES else "---" for name in columns]
        rows = ([cell if name in FIGURES else _text(cell) for name, cell in row.items()] for row in section.rows)
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in (columns, rule, *rows))
    yield _list(summary.notes)
    if summary.provenance:
        yield "<details><summary>How it was measured</summary>"
        yield _code(printable(f"{label + ':':<14}{text}") for label, text in summary.provenance)
        yield "</details>"


def _text(text: str) -> str:
    return _LINK.sub("&#8203;", _MARKUP.sub(r"\\\g<0>", printable(" ".join(one_line(text).split()))))


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _code(lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return text and f"{fence}text\n{text}\n{fence}"
