"""`show`."""

from typing import Annotated

import typer

from patchwatt.cli.options import Format, FormatOption


def show(
    name: Annotated[str, typer.Argument(metavar="CVE", help="A CVE id, or the name of a comparison.")],
    form: FormatOption = Format.TABLE,
) -> None:
    """Show one CVE's outcome and the evidence for it."""
    from patchwatt.cli.evidence_view import print_evidence
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.evidence import look_up

    with open_context(load_settings()) as context:
        print_evidence(look_up(context, name), form)
