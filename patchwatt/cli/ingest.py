"""`ingest`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from patchwatt.cli.options import Format, FormatOption

SHOWN_PROBLEMS = 20


def ingest(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="A file, folder, archive, git repository or URL. Default: `feeds`."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the CVEs and store nothing.")] = False,
    accept_shrunk: Annotated[bool, typer.Option("--accept-shrunk", help="Store a feed that has lost records.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Read CVE feeds, and queue what the settings say to follow."""
    if dry_run:
        _list(sources or [], form)
    else:
        _store(sources or [], accept_shrunk, form)


def _list(sources: Sequence[str], form: Format) -> None:
    from collections import defaultdict

    from patchwatt.cli.output import print_rows
    from patchwatt.cli.session import showing_progress
    from patchwatt.feeds.merge import merge
    from patchwatt.settings import load_settings
    from patchwatt.stages.follow import read, sources_of

    settings, by_cve = load_settings(), defaultdict(list)
    for source in sources_of(settings, sources):
        with showing_progress() as display:
            feed = read(settings, source, display)
        assert feed, "only a known fingerprint makes a feed unchanged"
        _tell_problems(feed.problems)
        for record in feed.all_records:
            by_cve[record.cve].append(record)
    rows = [
        {"cve": cve.cve, "state": cve.state, "fixes": cve.own_fix or cve.fixes, "fixed_in": cve.fixed_in}
        for cve in map(merge, by_cve.values())
        if cve.is_about_kernel
    ]
    print_rows(rows, ["cve", "state", "fixes", "fixed_in"], form, empty="No kernel CVEs.")


def _store(sources: Sequence[str], accept_shrunk: bool, form: Format) -> None:
    from patchwatt.cli.output import print_rows, tell
    from patchwatt.cli.session import session
    from patchwatt.cli.waiting import is_served
    from patchwatt.settings import load_settings
    from patchwatt.stages.follow import follow, raise_failures

    with session(load_settings()) as (context, _):
        reports = follow(context, sources, accept_shrunk=accept_shrunk)
        is_up = is_served(context)
    for report in reports:
        _tell_problems(report.problems)
    rows = [vars(report) for report in reports if not report.error]
    if rows:
        print_rows(rows, ["source", "records", "new", "changed", "followed"], form)
    if not is_up and any(report.followed for report in reports):
        tell("The followed CVEs are queued. They start with `patchwatt up`.")
    raise_failures(reports)


def _tell_problems(problems: Sequence[str]) -> None:
    from patchwatt.cli.output import tell

    for problem in problems[:SHOWN_PROBLEMS]:
        tell(f"Left out: {problem}")
    if len(problems) > SHOWN_PROBLEMS:
        tell(f"Left out: {len(problems) - SHOWN_PROBLEMS} more.")
