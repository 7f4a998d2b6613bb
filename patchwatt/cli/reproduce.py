"""`reproduce`."""

from typing import Annotated

import typer

from patchwatt.cli.options import Format, FormatOption, NoWait, Tree


def reproduce(
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help="paper, or the shorter case-studies.")],
    tree: Tree = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Predict the machine time. Needs no network.")] = False,
    show: Annotated[bool, typer.Option("--show", help="Print the results so far, and start nothing.")] = False,
    no_wait: NoWait = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Repeat the paper's study, and put the results beside the published ones."""
    from patchwatt.cli import reproduce_view
    from patchwatt.cli.output import tell
    from patchwatt.cli.session import is_served, session
    from patchwatt.cli.waiting import fail_if_infrastructure_did, wait_for
    from patchwatt.errors import UsageError
    from patchwatt.profiles import load_profile
    from patchwatt.settings import load_settings
    from patchwatt.stages.beside_paper import beside_paper
    from patchwatt.stages.estimate import likely_mode
    from patchwatt.stages.reproduce import departures, require_workers_with, submit_study
    from patchwatt.stages.reproduce_preview import parts_of

    if dry_run + show + no_wait > 1:
        raise UsageError("Give only one of --dry-run, --show and --no-wait.")
    chosen = load_profile(profile)
    settings = load_settings(profile=chosen.name, repository=tree)
    for key in departures(settings, chosen):
        tell(f"Warning: PATCHWATT_{key.upper()} departs from the profile.")
    with session(settings) as (context, display):
        if dry_run:
            return reproduce_view.print_preview(parts_of(context, chosen), likely_mode(context), form)
        if not show and (no_wait or is_served(context)):
            require_workers_with(chosen, load_settings())
        ended = [] if show else wait_for(context, display, submit_study(context, chosen), wait=not no_wait)
        facts = beside_paper(context)
    swept = [row for row in facts["not_measured"] if chosen.sweep_ref and not row["subject"].startswith("CVE-")]
    reproduce_view.print_beside_paper(facts, form)
    return fail_if_infrastructure_did([] if show else [*ended, *swept])
