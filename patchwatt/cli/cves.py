"""`cves`."""

from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from patchwatt.cli.options import Format, FormatOption
from patchwatt.errors import UsageError
from patchwatt.outcomes import Outcome


def cves(
    versions: Annotated[
        str | None, typer.Option("--range", metavar="FROM..TO", help="Fixed in these versions.")
    ] = None,
    outcome: Annotated[str | None, typer.Option(metavar="NAME", help='Such as measured or "not exercised".')] = None,
    subsystem: Annotated[str | None, typer.Option(metavar="PATH", help="With a file under this, as net/core.")] = None,
    text: Annotated[str | None, typer.Option(metavar="TEXT", help="With this in the id, title or description.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List and filter the known CVEs."""
    from patchwatt.cli.output import print_rows
    from patchwatt.database.cves import listing
    from patchwatt.feeds.fix import is_in_range
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.versions import VersionRange

    span = VersionRange.parse(versions) if versions else None
    wanted = _outcome_named(outcome) if outcome else None
    with open_context(load_settings()) as context:
        keep = partial(is_in_range, range=span, branch=context.settings.branch) if span else None
        with closing(listing(context.db, wanted, subsystem, text, keep)) as rows:
            print_rows(rows, ["cve", "state", "fixed_in", "outcome", "title"], form, empty="No known CVE matches.")


def _outcome_named(text: str) -> str:
    name = " ".join(text.lower().replace("-", " ").replace("_", " ").split())
    if name not in list(Outcome):
        raise UsageError(f"{text!r} is not an outcome. They are: {', '.join(Outcome)}.")
    return name
