"""`sweep`, which runs its jobs in this process unless it is told to leave them to the stack."""

from pathlib import Path
from typing import Annotated

import typer

from patchwatt.cli.options import Benchmarks, Config, Format, FormatOption, NoWait, Pairs, Runs, Tree, Workloads
from patchwatt.mitigations.cells import DEFAULT_DESIGN, EVERY_DESIGN, every_cell
from patchwatt.mitigations.table import table

_DESIGNS = "; ".join(f"{name}: {about}" for name, about in table().designs.items())
_OPTIONS = "; ".join(name for name, cell in every_cell().items() if not cell.left_out)

Designs = Annotated[
    list[str] | None,
    typer.Option(
        "--design", metavar="NAME", help=f"{_DESIGNS}; or {EVERY_DESIGN}. May be repeated. Default: {DEFAULT_DESIGN}."
    ),
]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option", metavar="NAME", help=f"A single option. May be repeated. {_OPTIONS}; 'all but pti' and the like."
    ),
]


def sweep(
    tree: Tree = None,
    ref: Annotated[str | None, typer.Option("--ref", metavar="REF", help="The commit to build.")] = None,
    image: Annotated[Path | None, typer.Option(metavar="FILE", help="A ready kernel instead of --ref.")] = None,
    config: Config = None,
    designs: Designs = None,
    options: Options = None,
    cpu: Annotated[str | None, typer.Option(metavar="MODEL", help="Emulate this CPU, as QEMU names it.")] = None,
    benchmarks: Benchmarks = None,
    workloads: Workloads = None,
    pairs: Pairs = None,
    runs: Runs = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the boots and estimate the machine time.")] = False,
    no_wait: NoWait = False,
    listed: Annotated[bool, typer.Option("--list", help="List the stored sweeps.")] = False,
    show: Annotated[int | None, typer.Option(metavar="NUMBER", help="Print a stored sweep's result.")] = None,
    pause: Annotated[int | None, typer.Option(metavar="NUMBER", help="Take a sweep away from the stack.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Measure what each CPU mitigation costs. Needs no stack."""
    from patchwatt.cli import sweep_view
    from patchwatt.cli.output import print_rows, tell
    from patchwatt.cli.session import see_through, session, work_here
    from patchwatt.cli.waiting import fail_if_infrastructure_did
    from patchwatt.database.backlog import Scope
    from patchwatt.errors import UsageError
    from patchwatt.mitigations.cells import cells_for
    from patchwatt.settings import load_settings
    from patchwatt.stages.sweep import KernelChoice, steer, submit_sweep
    from patchwatt.stages.sweep_preview import preview
    from patchwatt.stages.sweep_results import listing, result_of

    if dry_run + no_wait + listed + (show is not None) + (pause is not None) > 1:
        raise UsageError("Give only one of --dry-run, --no-wait, --list, --show and --pause.")
    kernel, cells = KernelChoice(ref, image), cells_for(designs or [], options or [])
    settings = load_settings(
        repository=tree,
        config=config,
        guest_cpu=cpu,
        mode="emulated" if cpu else None,  # Under KVM the guest would have the host's CPU all the same.
        benchmarks=benchmarks,
        workloads=workloads,
        pairs=pairs,
        runs=runs,
    )
    with session(settings) as (context, display):
        if listed:
            return print_rows(listing(context.db), sweep_view.LIST_COLUMNS, form, empty="No sweeps yet.")
        if dry_run:
            return sweep_view.print_preview(preview(context, kernel, cells), form)
        if pause is not None:
            return tell(steer(context.db, pause, on_the_stack=False))
        sweep_id = submit_sweep(context, kernel, cells) if show is None else show
        if no_wait:
            tell(steer(context.db, sweep_id, on_the_stack=True))
            return see_through(context, display, Scope(request_id=sweep_id), wait=False)
        if show is None:
            work_here(context, display, Scope(comparisons_of=sweep_id))
        result = result_of(context, sweep_id)
    sweep_view.print_sweep(result, form)
    return fail_if_infrastructure_did(result["options"] if show is None else [])
