"""`status`."""

from patchwatt.cli.options import Format, FormatOption


def status(form: FormatOption = Format.TABLE) -> None:
    """Show the stack, the funnel, the queue and the time left."""
    from patchwatt.cli.output import write_csv, write_json
    from patchwatt.cli.status_view import print_status
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.evidence import overview

    with open_context(load_settings()) as context:
        facts = overview(context)
    if form is Format.JSON:
        write_json(facts)
    elif form is Format.CSV:
        write_csv(facts["funnel"], ["outcome", "cves"])
    else:
        print_status(facts)
