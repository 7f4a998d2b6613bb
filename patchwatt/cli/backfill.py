"""`backfill`."""

from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.cli.options import (
    Benchmarks,
    Branch,
    Config,
    Exhaustive,
    Format,
    FormatOption,
    Method,
    NoWait,
    Pairs,
    Runs,
    Threshold,
    Tree,
)

if TYPE_CHECKING:
    from patchwatt.stages.backfill import Preview


def backfill(
    versions: Annotated[str, typer.Argument(metavar="FROM..TO", help="Such as 4.0..6.2, 6.1.170..6.1.176 or 6.12..")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the CVEs and estimate the machine time.")] = False,
    pause: Annotated[bool, typer.Option("--pause", help="Start no more of its jobs.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on after a pause.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Drop its open work and keep its results.")] = False,
    tree: Tree = None,
    branch: Branch = None,
    config: Config = None,
    benchmarks: Benchmarks = None,
    pairs: Pairs = None,
    runs: Runs = None,
    threshold: Threshold = None,
    method: Method = None,
    exhaustive: Exhaustive = False,
    no_wait: NoWait = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Take every CVE fixed in a range of kernel versions through all stages."""
    from collections import Counter

    from patchwatt.cli.output import print_rows, tell
    from patchwatt.cli.session import session
    from patchwatt.cli.waiting import fail_if_infrastructure_did, wait_for
    from patchwatt.errors import UsageError
    from patchwatt.outcomes import Outcome
    from patchwatt.settings import load_settings
    from patchwatt.stages.backfill import Action, preview, steer

    if dry_run + pause + resume + cancel > 1:
        raise UsageError("Give only one of --dry-run, --pause, --resume and --cancel.")
    action = Action.PAUSE if pause else Action.RESUME if resume else Action.CANCEL if cancel else Action.START
    settings = load_settings(
        repository=tree,
        branch=branch,
        config=config,
        benchmarks=benchmarks,
        pairs=pairs,
        runs=runs,
        threshold=threshold,
        method=method,
        prefilter="exhaustive" if exhaustive else None,
    )
    with session(settings) as (context, display):
        if dry_run:
            _print_preview(preview(context, versions), form)
            return
        steered = steer(context, versions, action)
        tell(steered.summary)
        if pause or cancel:
            return
        rows = wait_for(context, display, [steered.request.id], wait=not no_wait)
    counts = Counter(row["outcome"] for row in rows)
    print_rows([{"outcome": name, "cves": counts[name]} for name in Outcome if counts[name]], ["outcome", "cves"], form)
    fail_if_infrastructure_did(rows)


def _print_preview(preview: "Preview", form: Format) -> None:
    from patchwatt.cli.output import duration, say, tell, write_csv, write_json

    if form is Format.JSON:
        write_json(vars(preview))
    elif form is Format.CSV:
        write_csv([vars(preview)], [column for column in vars(preview) if column not in ("by_feed", "warnings")])
    else:
        say(f"{preview.cves} CVEs were fixed in {preview.versions}.")
        for feed, count in preview.by_feed.items():
            say(f"  {count} are in {feed}")
        say(f"{preview.without_fix} have no fix to compare on {preview.branch}; {preview.already_ended} have ended.")
        say(f"{preview.fixes_to_compare} distinct fixes remain.")
        if preview.fixes_to_compare:
            say(f"Estimated machine time: {duration(preview.estimated_seconds)}.")
    for warning in preview.warnings:
        tell(f"Warning: {warning}")
