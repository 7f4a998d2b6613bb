"""`analyze`, `estimates`, `export` and `report`."""

from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import fields
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, Literal, get_args

import pyarrow
import typer
from pyarrow import parquet, schema

from patchwatt.analysis.estimates import Estimate
from patchwatt.analysis.results import Verdict
from patchwatt.analysis.samples_file import read_samples
from patchwatt.analysis.verdicts import verdicts
from patchwatt.base.errors import UsageError
from patchwatt.base.files import atomically
from patchwatt.base.formats import write_csv, write_json_list
from patchwatt.base.settings import load_settings
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.database import estimates as stored_estimates
from patchwatt.pipeline.database.estimates import Exported
from patchwatt.pipeline.results.verdicts import current_verdicts, sample_batches, verdict_batches, verdicts_in
from patchwatt.ui.cli.estimate_table import flat, print_comparisons
from patchwatt.ui.cli.options import Allow, FailAbove, Format, FormatOption, MailFile, Summaries, SummaryFile, gate_from
from patchwatt.ui.cli.output import ROWS_AT_ONCE, tell
from patchwatt.ui.cli.session import session
from patchwatt.ui.cli.summary import end_with, of_verdicts, write_summaries
from patchwatt.ui.cli.verdict_table import print_verdicts
from patchwatt.ui.estimate_text import ranked

FileFormat = Literal["csv", "json", "parquet"]
Margin = Annotated[float | None, typer.Option(metavar="PCT", help="An interval inside this is negligible.")]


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
    gate, summaries = gate_from(fail_above, allow), Summaries(summary, mail)
    if not (gate or summary or mail):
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
    write_summaries(of_verdicts(changes, gate, decision), summaries)
    end_with(decision, form, summaries)


def _verdicts(file: Path | None, margin: float | None) -> Iterator[Verdict]:
    margin = load_settings(margin_pct=margin).margin_pct
    if file:
        yield from verdicts_in(verdicts(read_samples(file), margin))
        return
    with open_context(load_settings()) as context:
        is_empty = True
        for row in current_verdicts(context.db, context.settings.margin_pct, margin):
            is_empty = False
            yield row
        if is_empty and stored_estimates.any_stored(context.db):
            tell("There are estimates, which are never analyzed with samples. `patchwatt estimates` lists them.")


def estimates(form: FormatOption = Format.TABLE) -> None:
    """List what each comparison is estimated to cost."""
    with open_context(load_settings()) as context, closing(stored_estimates.every(context.db)) as rows:
        if form is Format.JSON:
            write_json_list({"comparison": row.comparison, "cves": row.cves} | vars(row.estimate) for row in rows)
        elif form is Format.CSV:
            _write(_estimate_batches(rows), "csv", None)
        elif stored_estimates.any_stored(context.db):
            groups = groupby(rows, lambda row: row.comparison)
            print_comparisons((name, each) for name, group in groups for each in ranked(row.estimate for row in group))
        else:
            tell("No estimates yet. `patchwatt compare` or `run` makes some.")


def _estimate_batches(rows: Iterator[Exported]) -> pyarrow.RecordBatchReader:
    types: dict[object, str] = {float | None: "double", int: "int64", bool: "bool"}
    columns = [(each.name, types.get(each.type, "string")) for each in fields(Estimate)]
    layout = schema([("comparison", "string"), ("cves", "string"), *columns])
    lines = ({"comparison": row.comparison, "cves": " ".join(row.cves) or None} | flat(row.estimate) for row in rows)
    parts = iter(lambda: list(islice(lines, ROWS_AT_ONCE)), [])
    return pyarrow.RecordBatchReader.from_batches(layout, (pyarrow.RecordBatch.from_pylist(x, layout) for x in parts))


def export(
    content: Annotated[
        Literal["samples", "verdicts", "estimates"],
        typer.Argument(metavar="[samples|verdicts|estimates]", help="What to export."),
    ] = "samples",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    form: Annotated[
        FileFormat | None, typer.Option("--format", case_sensitive=False, help="Default: by the file's ending, or csv.")
    ] = None,
    margin: Margin = None,
) -> None:
    """Write the valid samples, the verdicts or the estimates as CSV, JSON or Parquet."""
    ending = output.suffix.lower().lstrip(".") if output else ""
    form = form or next((each for each in get_args(FileFormat) if each == ending), "csv")
    if form == "parquet" and not output:
        raise UsageError("Parquet is not text. Name a file with --output.")
    if output and output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file. Leave out --output to write to standard output.")
    margin = load_settings(margin_pct=margin).margin_pct
    with open_context(load_settings()) as context, atomically(output) if output else nullcontext() as path:
        if content == "estimates":
            with closing(stored_estimates.every(context.db)) as rows:
                _write(_estimate_batches(rows), form, path)
            return
        verdicts = current_verdicts(context.db, context.settings.margin_pct, margin)
        with verdict_batches(verdicts) if content == "verdicts" else sample_batches(context.db) as batches:
            _write(batches, form, path)


def _write(batches: pyarrow.RecordBatchReader, form: FileFormat, path: Path | None) -> None:
    public = schema(field for field in batches.schema if field.name != "comparison_id")
    parts = (batch.select(public.names) for batch in batches)
    if form == "parquet":
        with parquet.ParquetWriter(path, public) as writer:
            for part in parts:
                writer.write_batch(part)
        return
    rows = (row for part in parts for row in part.to_pylist())
    with path.open("w", encoding="utf-8", newline="") if path else nullcontext() as file:
        if form == "json":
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
    from patchwatt.ui.web import report as pages

    if output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file. Name one, such as report.html.")
    with atomically(output) as partial, session() as (context, _):
        partial.write_text(pages.report(context, details), encoding="utf-8")
    tell(f"Wrote {output}.")
