"""`analyze` and `export`."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from patchwatt.cli.gating import Allow, FailAbove, MailFile, Summaries, SummaryFile, end_with, gate_from
from patchwatt.cli.options import Format, FormatOption

if TYPE_CHECKING:
    import pandas as pd

Margin = Annotated[float | None, typer.Option(metavar="PCT", help="An interval inside this is negligible.")]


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
    from patchwatt.cli.verdict_view import print_verdicts
    from patchwatt.gate.summary import of_verdicts

    gate, summaries = gate_from(fail_above, allow), Summaries(summary, mail)
    if not (gate or summaries.are_wanted):
        print_verdicts(_verdicts(file, margin), form)
        return
    rows = list(_verdicts(file, margin))
    changes = [row for row in rows if not row["control"]] or rows
    decision = gate.on_verdicts(changes) if gate else None
    if gate:
        for row in changes:
            row["gate"] = gate.on_verdict(row)[0]
    if not summaries.replace_the_result:
        print_verdicts(rows, form)
    if summaries.are_wanted:
        summaries.write(of_verdicts(changes, gate, decision))
    end_with(decision, form, summaries)


def _verdicts(file: Path | None, margin: float | None) -> Iterable[dict[str, Any]]:
    from patchwatt.analysis.samples_file import read_samples
    from patchwatt.analysis.verdicts import verdicts
    from patchwatt.settings import load_settings
    from patchwatt.stages.analyze import current_verdicts, rows_of
    from patchwatt.stages.context import open_context

    margin = load_settings(margin_pct=margin).margin_pct
    if file:
        return rows_of(verdicts(read_samples(file), margin))
    with open_context(load_settings()) as context:
        return current_verdicts(context, margin)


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
    import pandas as pd

    from patchwatt.analysis.columns import VERDICT_COLUMNS
    from patchwatt.errors import UsageError
    from patchwatt.files import atomically
    from patchwatt.settings import load_settings
    from patchwatt.stages.analyze import current_verdicts, stored_samples
    from patchwatt.stages.context import open_context

    ending = output.suffix.lower().lstrip(".") if output else ""
    form = form or (FileFormat(ending) if ending in list(FileFormat) else FileFormat.CSV)
    if form is FileFormat.PARQUET and not output:
        raise UsageError("Parquet is not text. Name a file with --output.")
    if output and output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file. Leave out --output to write to standard output.")
    margin = load_settings(margin_pct=margin).margin_pct
    with open_context(load_settings()) as context:
        if content is Content.VERDICTS:
            frame = pd.DataFrame(current_verdicts(context, margin), columns=list(VERDICT_COLUMNS), dtype=object)
        else:
            frame = stored_samples(context.db).drop(columns="comparison_id")
    if output is None:
        _write(frame, form, None)
        return
    with atomically(output) as partial:
        _write(frame, form, partial)


def _write(frame: "pd.DataFrame", form: FileFormat, path: Path | None) -> None:
    from contextlib import nullcontext

    from patchwatt.cli.output import write_csv, write_json
    from patchwatt.stages.analyze import rows_of

    if form is FileFormat.PARQUET:
        frame.to_parquet(path, index=False)
        return
    with path.open("w", encoding="utf-8", newline="") if path else nullcontext() as file:
        if form is FileFormat.JSON:
            write_json(list(rows_of(frame)), file)
        else:
            write_csv(rows_of(frame), list(frame.columns), file)
