"""`compare` and `prefilter`, which run their jobs in this process."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from patchwatt.cli.gating import Allow, FailAbove, MailFile, Summaries, SummaryFile, end_with, gate_from
from patchwatt.cli.options import (
    Benchmarks,
    Config,
    Exhaustive,
    Format,
    FormatOption,
    Method,
    Pairs,
    Runs,
    Threshold,
    Tree,
    Workloads,
)
from patchwatt.cli.output import write_json

Pre = Annotated[
    str | None, typer.Option(metavar="REF", help="The commit before the change. Default: a series' base, or HEAD.")
]
Post = Annotated[str | None, typer.Option(metavar="REF", help="The commit after it. Default: the work tree.")]
Patches = Annotated[
    list[Path] | None,
    typer.Option("--patch", metavar="FILE", help="A patch, mailbox or folder of them; - reads it. May be repeated."),
]
SideConfig = Annotated[
    list[str] | None, typer.Option(metavar="NAME|FILE", help="A config for this side alone, on top of --config.")
]
SideToolchain = Annotated[
    str | None, typer.Option(metavar="DIR", help="The folder or prefix of this side's gcc and binutils.")
]


def compare(
    tree: Tree = None,
    pre: Pre = None,
    post: Post = None,
    patches: Patches = None,
    pre_image: Annotated[Path | None, typer.Option(metavar="FILE", help="A ready kernel instead of --pre.")] = None,
    post_image: Annotated[Path | None, typer.Option(metavar="FILE", help="A ready kernel instead of --post.")] = None,
    pre_options: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Boot options of the first side, such as pti=off.")
    ] = None,
    post_options: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="Those of the second side.")] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="What to call the comparison in results.")] = None,
    config: Config = None,
    pre_config: SideConfig = None,
    post_config: SideConfig = None,
    pre_toolchain: SideToolchain = None,
    post_toolchain: SideToolchain = None,
    benchmarks: Benchmarks = None,
    workloads: Workloads = None,
    pairs: Pairs = None,
    runs: Runs = None,
    threshold: Threshold = None,
    method: Method = None,
    exhaustive: Exhaustive = False,
    no_prefilter: Annotated[bool, typer.Option("--no-prefilter", help="Measure every benchmark.")] = False,
    fail_above: FailAbove = None,
    allow: Allow = None,
    summary: SummaryFile = None,
    mail: MailFile = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Take one comparison from start to verdict. Needs no stack."""
    from patchwatt.cli.comparing import see_to_the_end
    from patchwatt.cli.show import print_evidence
    from patchwatt.cli.summary import of_comparison
    from patchwatt.cli.waiting import fail_if_infrastructure_did
    from patchwatt.plan import Prefilter
    from patchwatt.settings import load_settings
    from patchwatt.stages.submit import plan_from
    from patchwatt.stages.variants import Choice, Sides

    gate, summaries = gate_from(fail_above, allow), Summaries(summary, mail)
    settings = load_settings(
        repository=tree,
        config=config,
        benchmarks=benchmarks,
        workloads=workloads,
        pairs=pairs,
        runs=runs,
        threshold=threshold,
        method=method,
    )
    before = Choice(pre, pre_image, pre_config or (), pre_toolchain, " ".join(pre_options or ()))
    after = Choice(post, post_image, post_config or (), post_toolchain, " ".join(post_options or ()))
    sides = Sides(before, after, tuple(patches or ()), name)
    tiers = Prefilter.NONE if no_prefilter else Prefilter.EXHAUSTIVE if exhaustive else Prefilter.EXACT
    plan = replace(plan_from(settings, tiers), limit_pct=fail_above)
    is_for_a_person = form is Format.TABLE and not summaries.replace_the_result
    facts, left_out, has_shown_counts = see_to_the_end(
        settings, sides, plan, allow or (), is_for_a_person=is_for_a_person
    )
    latest = facts.in_latest_settings()
    decision = gate.on_comparison(latest.outcome, latest.verdicts, latest.unmeasured, left_out) if gate else None
    if form is Format.JSON and not summaries.replace_the_result:
        write_json(vars(facts) | {"gate": decision})
    elif not summaries.replace_the_result:
        print_evidence(facts, form, with_counts=not has_shown_counts)
    summaries.write(of_comparison(latest, gate, decision))
    fail_if_infrastructure_did([facts.outcome])
    end_with(decision, form, summaries)


def prefilter(
    tree: Tree = None,
    pre: Pre = None,
    post: Post = None,
    patches: Patches = None,
    config: Config = None,
    benchmarks: Benchmarks = None,
    workloads: Workloads = None,
    threshold: Threshold = None,
    method: Method = None,
    exhaustive: Exhaustive = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show which benchmarks execute a change, and how often."""
    from patchwatt.cli.comparing import see_to_the_end
    from patchwatt.cli.output import write_csv
    from patchwatt.cli.show import HIT_COLUMNS, print_evidence
    from patchwatt.cli.waiting import fail_if_infrastructure_did
    from patchwatt.plan import Prefilter
    from patchwatt.settings import load_settings
    from patchwatt.stages.submit import plan_from
    from patchwatt.stages.variants import Choice, Sides

    settings = load_settings(
        repository=tree, config=config, benchmarks=benchmarks, workloads=workloads, threshold=threshold, method=method
    )
    plan = replace(plan_from(settings, Prefilter.EXHAUSTIVE if exhaustive else Prefilter.EXACT), pairs=0)
    sides = Sides(Choice(pre), Choice(post), tuple(patches or ()))
    facts, _, has_shown_counts = see_to_the_end(settings, sides, plan, is_for_a_person=form is Format.TABLE)
    if form is Format.CSV:
        write_csv([vars(row) | {"outcome": facts.outcome} for row in facts.benchmarks], ["outcome", *HIT_COLUMNS])
    else:
        print_evidence(facts, form, with_counts=not has_shown_counts)
    fail_if_infrastructure_did([facts.outcome])
