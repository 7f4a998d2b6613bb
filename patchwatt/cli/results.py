"""`analyze`, `export` and `report`, and how verdicts read on a terminal. Limits stand next to the numbers."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.analysis.columns import VERDICT_COLUMNS
from patchwatt.analysis.results import Verdict
from patchwatt.cli.gating import Allow, FailAbove, MailFile, Summaries, SummaryFile, end_with, gate_from
from patchwatt.cli.options import Format, FormatOption
from patchwatt.cli.output import ABSENT, chance, percent, print_rows, say, tell, write_csv
from patchwatt.cli.session import session
from patchwatt.errors import UsageError
from patchwatt.formats import one_line, write_json_list

if TYPE_CHECKING:
    import pyarrow

Margin = Annotated[float | None, typer.Option(metavar="PCT", help="An interval inside this is negligible.")]

_WIDTH = 100
_HEADINGS = ("benchmark", "metric", "overhead", "99% interval", "q", "verdict", "floor", "mean", "SEM", "MW p", "n")
_TO_THE_LEFT = ("benchmark", "metric", "verdict")
_BRACKETS_WITH_HASH = re.compile(r" \((?:.*, )?[0-9a-f]{8}\)$")
_PAPER = "mean, SEM, MW p: the paper's analysis, over n runs a side. * is Mann-Whitney's p below 0.05."

Line = tuple[str, ...] | str
"""The cells of a row, or text across the table."""


class Content(StrEnum):
    SAMPLES = "samples"
    VERDICTS = "verdicts"


class FileFormat(StrEnum):
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


def analyze(
    file: Annotated[Path | None, typer.Argument(help="A samples file. Default: the database.")] = None,
    margin: Margin = None,
    fail_above: FailAbove = None,
    allow: Allow = None,
    summary: SummaryFile = None,
    mail: MailFile = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Compute verdicts from samples."""
    from patchwatt.cli.summary import of_verdicts

    gate, summaries = gate_from(fail_above, allow), Summaries(summary, mail)
    if not (gate or summaries.are_wanted):
        print_verdicts(_verdicts(file, margin), form)
        return
    rows = list(_verdicts(file, margin))
    changes = [row for row in rows if not row.control] or rows
    decision = gate.on_verdicts(changes) if gate else None
    if form is Format.JSON and gate and not summaries.replace_the_result:
        judged = {id(row): {"gate": gate.on_verdict(row)[0]} for row in changes}
        write_json_list(vars(row) | judged.get(id(row), {}) for row in rows)
    elif not summaries.replace_the_result:
        print_verdicts(rows, form)
    if summaries.are_wanted:
        summaries.write(of_verdicts(changes, gate, decision))
    end_with(decision, form, summaries)


def _verdicts(file: Path | None, margin: float | None) -> Iterator[Verdict]:
    from patchwatt.analysis.samples_file import read_samples
    from patchwatt.analysis.verdicts import verdicts
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.verdicts import current_verdicts, verdicts_in

    margin = load_settings(margin_pct=margin).margin_pct
    if file:
        yield from verdicts_in(verdicts(read_samples(file), margin))
        return
    with open_context(load_settings()) as context:
        yield from current_verdicts(context.db, context.settings.margin_pct, margin)


def export(
    content: Annotated[Content, typer.Argument(metavar="[samples|verdicts]", help="What to export.")] = Content.SAMPLES,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    form: Annotated[
        FileFormat | None, typer.Option("--format", case_sensitive=False, help="Default: by the file's ending, or csv.")
    ] = None,
    margin: Margin = None,
) -> None:
    """Write the valid samples, or the verdicts, as CSV, JSON or Parquet."""
    from patchwatt.files import atomically
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.verdicts import current_verdicts, sample_batches, verdict_batches

    ending = output.suffix.lower().lstrip(".") if output else ""
    form = form or (FileFormat(ending) if ending in list(FileFormat) else FileFormat.CSV)
    if form is FileFormat.PARQUET and not output:
        raise UsageError("Parquet is not text. Name a file with --output.")
    if output and output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file. Leave out --output to write to standard output.")
    margin = load_settings(margin_pct=margin).margin_pct
    with open_context(load_settings()) as context, atomically(output) if output else nullcontext() as path:
        verdicts = current_verdicts(context.db, context.settings.margin_pct, margin)
        with verdict_batches(verdicts) if content is Content.VERDICTS else sample_batches(context.db) as batches:
            _write(batches, form, path)


def _write(batches: pyarrow.RecordBatchReader, form: FileFormat, path: Path | None) -> None:
    from pyarrow import parquet, schema

    public = schema(field for field in batches.schema if field.name != "comparison_id")
    parts = (batch.select(public.names) for batch in batches)
    if form is FileFormat.PARQUET:
        with parquet.ParquetWriter(path, public) as writer:
            for part in parts:
                writer.write_batch(part)
        return
    rows = (row for part in parts for row in part.to_pylist())
    with path.open("w", encoding="utf-8", newline="") if path else nullcontext() as file:
        if form is FileFormat.JSON:
            write_json_list(rows, file)
        else:
            write_csv(rows, public.names, file)


def report(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML file to write.")],
    details: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many CVEs get a page of their own, the costliest first.")
    ] = 200,
) -> None:
    """Write the dashboard as one self-contained HTML file."""
    from patchwatt.files import atomically
    from patchwatt.web import report as pages

    if output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file. Name one, such as report.html.")
    with atomically(output) as partial, session() as (context, _):
        partial.write_text(pages.report(context, details), encoding="utf-8")
    tell(f"Wrote {output}.")


def print_verdicts(verdicts: Iterable[Verdict], form: Format) -> None:
    """There may be a million, so JSON and CSV are streamed."""
    if form is not Format.TABLE:
        print_rows(verdicts, VERDICT_COLUMNS, form)
        return
    tables: dict[str, _Table] = {}
    for row in verdicts:
        place = row.machine or _BRACKETS_WITH_HASH.sub("", row.setting or "")
        (tables.get(place) or tables.setdefault(place, _Table(place, row))).add(row)
    if tables:
        say(*[line for table in tables.values() for line in ("", *table.lines())][1:])
    else:
        tell("No samples yet. `patchwatt run` or `compare` takes some.")


class _Table:
    def __init__(self, place: str, first: Verdict) -> None:
        self._place, self._last = place, first
        self._lines: list[Line] = []
        self._notes: dict[str, int] = {}
        self._families: dict[str, None] = {}
        self._has_energy = self._has_floor = self._has_power = False

    def add(self, row: Verdict) -> None:
        if not self._lines or row.comparison != self._last.comparison:
            self._lines.append(one_line(row.comparison) + " (a control)" * row.control)
        elif row.benchmark == self._last.benchmark and row.setting != self._last.setting:
            self._lines.append(f"  in another setting, {row.setting or 'unnamed'}:")
        self._last = row
        self._lines.append(_effect(row, self._mark(row)))
        if row.other_layouts:
            self._lines.append(f"    {row.confirmation or 'other layouts'}: {row.other_layouts}")
        if row.power_pct is not None:
            self._lines.append(_power(row))
            self._has_power = True
        if size := row.family_size:
            self._families[f"{row.family} ({size} test{'s' * (size != 1)})"] = None
        self._has_energy |= row.metric == "energy"
        self._has_floor |= row.noise_floor_pct is not None

    def lines(self) -> Iterator[str]:
        rows = [_HEADINGS, *(line for line in self._lines if isinstance(line, tuple))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        gap = " " * (2 if sum(widths) + 2 * len(widths) - 2 <= _WIDTH else 1)
        sides = ("<" if heading in _TO_THE_LEFT else ">" for heading in _HEADINGS)
        pattern = gap.join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        yield f"Verdicts, {self._place}" if self._place else "Verdicts"
        yield pattern.format(*_HEADINGS)
        for line in self._lines:
            yield from _wrapped(line) if isinstance(line, str) else [pattern.format(*line).rstrip()]
        yield ""
        for text in self._legend():
            yield from _wrapped(text)

    def _mark(self, row: Verdict) -> str:
        note = row.note or ""
        if row.verdict != row.uncorrected_verdict:
            note = f"Alone it would be {row.uncorrected_verdict}, but so many tests give that by chance. {note}"
        return f" [{self._notes.setdefault(note.strip(), len(self._notes) + 1)}]" if note else ""

    def _legend(self) -> Iterator[str]:
        yield from (f"[{number}] {note}" for note, number in self._notes.items())
        yield from (f"q: Benjamini-Hochberg over {family}." for family in self._families)
        yield f"Negligible: inside ±{self._last.margin_pct:g} %. Figures are percent, per unit of work if given."
        yield f"floor: {'what controls show without any change' if self._has_floor else 'no control measured'}."
        if self._has_power:
            yield "power: energy over time. Higher or lower means that energy does not follow runtime."
        yield _PAPER
        if not self._has_energy:
            yield "Energy: not measured."


def _effect(row: Verdict, mark: str) -> tuple[str, ...]:
    is_mismatch = row.overhead_pct is None and row.n_pre and row.n_post
    return (
        "  " + " ".join(one_line(row.benchmark).split()),
        row.metric,
        *_estimate(row.overhead_pct, row.ci_low, row.ci_high, row.q_value),
        ("not comparable" if is_mismatch else row.verdict) + mark,
        percent(row.noise_floor_pct, sign=""),
        percent(row.mean_overhead_pct),
        "unknown" if row.mean_sem_pct is None else percent(row.mean_sem_pct, sign=""),
        chance(row.p_mannwhitney) + ("*" if row.mannwhitney_significant else " "),
        str(row.n_pre) if row.n_pre == row.n_post else f"{row.n_pre}+{row.n_post}",
    )


def _power(row: Verdict) -> tuple[str, ...]:
    figures = _estimate(row.power_pct, row.power_ci_low, row.power_ci_high, row.power_q_value)
    return ("", "power", *figures, row.power_verdict or "", *[""] * 5)


def _estimate(overhead: float | None, low: float | None, high: float | None, q: float | None) -> tuple[str, str, str]:
    interval = "unknown" if low is None else f"{percent(low)}..{percent(high)}"
    return ABSENT if overhead is None else f"{percent(overhead)}%", interval, chance(q)


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, subsequent_indent="    ") if len(text) > _WIDTH else [text]
