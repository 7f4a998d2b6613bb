"""`run` and `retry`."""

from typing import Annotated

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


def run(
    cves: Annotated[list[str], typer.Argument(metavar="CVE...", help="Ingested CVEs.")],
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
    """Take CVEs through all stages: on the stack if it is up, else in this process."""
    from patchwatt.cli.session import session
    from patchwatt.cli.waiting import print_outcomes, wait_for
    from patchwatt.settings import load_settings
    from patchwatt.stages.submit import request_cves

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
        rows = wait_for(context, display, [request_cves(context, cves).id], wait=not no_wait)
    print_outcomes(rows, form)


def retry(
    cves: Annotated[
        list[str] | None, typer.Argument(metavar="[CVE]...", help="Also if their kernel was at fault.")
    ] = None,
    no_wait: NoWait = False,
) -> None:
    """Requeue what failed through no fault of the kernel, or any failure of the named CVEs."""
    from patchwatt.cli.output import tell
    from patchwatt.cli.session import see_through, session
    from patchwatt.database.backlog import Scope
    from patchwatt.settings import load_settings
    from patchwatt.stages.submit import requeue_failures

    with session(load_settings()) as (context, display):
        requeued = requeue_failures(context, cves or [])
        tell(f"Requeued the jobs of {len(requeued)} CVEs." if requeued else "Nothing has failed.")
        if requeued:
            see_through(context, display, Scope(cves=requeued), wait=not no_wait)
