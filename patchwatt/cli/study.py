"""`study`."""

from pathlib import Path
from typing import Annotated

import typer

from patchwatt.cli.options import Format, FormatOption


def study(
    file: Annotated[Path | None, typer.Argument(help="A samples file. Default: the database.")] = None,
    mann_whitney: Annotated[
        bool, typer.Option("--mann-whitney", help="Use the paper's means and uncorrected test, not the verdicts.")
    ] = False,
    cases: Annotated[
        list[str] | None, typer.Option("--case", metavar="CVE", help="Add its counter tables. May be repeated.")
    ] = None,
    published: Annotated[bool, typer.Option("--published", help="Study the paper's own mitigation tables.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show how energy relates to time over all results, as the paper does."""
    from patchwatt.analysis.samples_file import read_samples
    from patchwatt.analysis.verdicts import verdicts
    from patchwatt.cli.study_view import print_study
    from patchwatt.errors import UsageError
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.study import of_database, of_published, of_verdicts
    from patchwatt.study.time_and_energy import Significance

    if bool(file) + bool(cases) + published > 1:
        raise UsageError("Give only one of a samples file, --published and --case, which reads the database.")
    significance = Significance.PAPER if mann_whitney else Significance.VERDICT
    if published:
        print_study(of_published(), form)
    elif file:
        print_study(of_verdicts(verdicts(read_samples(file), load_settings().margin_pct), significance), form)
    else:
        with open_context(load_settings()) as context:
            print_study(of_database(context, significance, cases or []), form)
