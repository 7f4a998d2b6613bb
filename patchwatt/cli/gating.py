"""The gate and the summaries, which `compare` and `analyze` share."""

from __future__ import annotations

import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.analysis.gate import Allowance, Decision, Gate
from patchwatt.cli.options import Format
from patchwatt.cli.output import say, tell
from patchwatt.errors import UsageError

if TYPE_CHECKING:
    from patchwatt.cli.summary import Summary

STANDARD_OUTPUT = Path("-")

FailAbove = Annotated[
    float | None,
    typer.Option(metavar="PCT", help="Exit with 1 if time or energy rises by more, and with 4 if that is undecided."),
]
Allow = Annotated[
    list[Allowance] | None,
    typer.Option(metavar="emulated|not-exercised", help="Let the gate pass on this too. May be repeated."),
]
SummaryFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary; - prints it.")]
MailFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write text for a mailing list; - prints it.")]


def gate_from(limit_pct: float | None, allowed: list[Allowance] | None) -> Gate | None:
    if limit_pct is None and allowed:
        raise UsageError("--allow is about the gate. Give --fail-above PCT too.")
    return None if limit_pct is None else Gate(limit_pct, frozenset(allowed or ()))


@dataclass(frozen=True)
class Summaries:
    markdown: Path | None
    mail: Path | None

    def __post_init__(self) -> None:
        """Complains now, not after hours of measuring."""
        if self.markdown and self.markdown == self.mail:
            raise UsageError("--summary and --mail name the same place.")
        for path in {self.markdown, self.mail} - {STANDARD_OUTPUT}:
            if path and (path.is_dir() or not os.access(path if path.exists() else f"{path.parent}/.", os.W_OK)):
                raise UsageError(f"Cannot write {path}. Name a file in a folder that exists and that you may write to.")

    @property
    def are_wanted(self) -> bool:
        return bool(self.markdown or self.mail)

    @property
    def replace_the_result(self) -> bool:
        return STANDARD_OUTPUT in (self.markdown, self.mail)

    def write(self, summary: Summary) -> None:
        from patchwatt.cli.summary import as_mail, as_markdown

        for path, written in ((self.markdown, as_markdown), (self.mail, as_mail)):
            if path == STANDARD_OUTPUT:
                print(written(summary), end="")
            elif path:
                _save(written(summary), path)


def _save(text: str, path: Path) -> None:
    """Others have written to a CI job's page before. In any other file, an earlier result would mislead."""
    page = os.environ.get("GITHUB_STEP_SUMMARY")
    is_shared = bool(page) and os.path.realpath(str(page)) == os.path.realpath(path)
    with path.open("a" if is_shared else "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write("\n\n" * (is_shared and path.stat().st_size > 0) + text)


def end_with(decision: Decision | None, form: Format, summaries: Summaries) -> None:

    if decision is None:
        return
    wrapper = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent="    ")
    lines = [line for each in decision.reasons for line in wrapper.wrap(each)]
    if not summaries.replace_the_result:
        (say if form is Format.TABLE else tell)("", decision.headline, *lines)
    raise typer.Exit(decision.result.exit_code)
