"""`report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML file to write.")],
    details: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many CVEs get a page of their own, the costliest first.")
    ] = 200,
) -> None:
    """Write the dashboard as one self-contained HTML file."""
    from patchwatt.cli.output import tell
    from patchwatt.cli.session import session
    from patchwatt.errors import UsageError
    from patchwatt.files import atomically
    from patchwatt.settings import load_settings
    from patchwatt.web import report as pages

    if output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file. Name one, such as report.html.")
    with atomically(output) as partial, session(load_settings()) as (context, _):
        partial.write_text(pages.report(context, details), encoding="utf-8")
    tell(f"Wrote {output}.")
