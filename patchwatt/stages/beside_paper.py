"""Our results beside the published ones, analyzed as the paper does. docs/reproduce.md describes the keys."""

from collections.abc import Iterator, Mapping
from typing import Any

from patchwatt.analysis.findings import findings
from patchwatt.database import comparisons, outcomes, requests, samples, sweeps, verdicts
from patchwatt.database.connection import Row
from patchwatt.outcomes import REFUSALS, Outcome
from patchwatt.profiles import load_profile
from patchwatt.stages.context import Context
from patchwatt.stages.counters import counter_tables
from patchwatt.stages.verdicts import rows_of, stored_samples
from patchwatt.study import published
from patchwatt.study.time_and_energy import place_of
from patchwatt.suite.catalog import load_benchmarks
from patchwatt.versions import MAINLINE

Facts = dict[str, Any]


def beside_paper(context: Context) -> Facts:
    cases = {cve: outcomes.of_cve(context.db, cve) for cve in published.case_studies()["cve"].unique()}
    cells = _latest_cells(context)
    standing = {name: row for name, row in (cases | cells).items() if row}
    measured = {name: row for name, row in standing.items() if row["outcome"] == Outcome.MEASURED}
    return {
        "source": published.RAUSCHER,
        "published_on": published.RAUSCHER_MACHINE,
        "funnel": _funnel(context),
        "cases": [row for cve in cases if cve in measured for row in _case(context, cve, measured[cve])],
        "mitigations": list(_mitigations(context, {name: cells[name] for name in cells if name in measured})),
        "not_measured": [
            {"subject": name, "outcome": row["outcome"], "reason": row["reason"]}
            for name, row in standing.items()
            if name not in measured
        ],
    }


def has_results(facts: Facts) -> bool:
    return any(facts[key] for key in ("funnel", "cases", "mitigations", "not_measured"))


def _latest_cells(context: Context) -> dict[str, Row]:
    """For each of the paper's options, of the sweeps that have an answer, the one with most of its benchmarks."""

    def overlap(sweep: Row) -> int:
        return sum(_paper_name(name) is not None for name in sweep["groups"])

    found: dict[str, Row] = {}
    for sweep in sorted(filter(overlap, sweeps.every(context.db)), key=overlap):
        for cell in sweeps.cells(context.db, sweep["id"]):
            if cell["outcome"] in (Outcome.MEASURED, *REFUSALS) or cell["label"] not in found:
                found[cell["label"]] = cell | {"kernel": sweep["kernel"]}
    return {option: found[option] for option in published.mitigation_overheads()["option"].unique() if option in found}


def _mitigations(context: Context, cells: Mapping[str, Row]) -> Iterator[Facts]:
    theirs = {(row["option"], row["benchmark"]): row for row in rows_of(published.mitigation_overheads())}
    for option, cell in cells.items():
        comparison = comparisons.get(context.db, cell["comparison_id"])
        is_theirs = comparison.place[:-1] == published.SWEPT_RELEASE and _config_of(context, comparison) == "paper"
        for row in _per_run(context, cell):
            if figures := theirs.get((option, row["paper_benchmark"])):
                yield _beside(row, option, cell["kernel"], is_theirs, (figures[f"{row['metric']}_pct"], None))


def _case(context: Context, cve: str, standing: Row) -> Iterator[Facts]:
    theirs = published.case_figures(cve)
    config = _config_of(context, comparisons.get(context.db, standing["comparison_id"]))
    kernel, is_theirs = f"{standing['branch']}, config {config}", (standing["branch"], config) == (MAINLINE, "paper")
    for row in (*_per_run(context, standing), *_counters(context, standing)):
        if figures := theirs.get((row["paper_benchmark"], row["metric"])):
            yield _beside(row, cve, kernel, is_theirs, figures)


def _beside(row: Facts, subject: str, kernel: str, is_their_kernel: bool, theirs: tuple[float | None, ...]) -> Facts:
    reasons = row["not_comparable"] + ["other kernel"] * (not is_their_kernel)
    figures = {"published_pct": theirs[0], "published_sem": theirs[1], "not_comparable": reasons}
    return {"subject": subject, "kernel": kernel} | row | figures


def _config_of(context: Context, comparison: comparisons.Comparison) -> str | None:
    return comparison.sources and comparisons.get_config(context.db, comparison.sources[0].config_id).name


def _latest_settings(context: Context, standing: Row) -> list[str]:
    """A first look with shorter runs must not stand beside the real one."""
    return samples.latest_settings(context.db, standing["comparison_id"], standing["plan_id"])


def _per_run(context: Context, standing: Row) -> Iterator[Facts]:
    """The means of each run's total, whatever work it did, and Mann-Whitney's test."""
    runs = stored_samples(context.db, [standing["comparison_id"]]).drop(columns="work")
    runs = runs[runs["setting"].isin(_latest_settings(context, standing))]
    stored = verdicts.of(context.db, standing["comparison_id"])
    ours = {(row["benchmark"], row["metric"], row["setting"]): row["verdict"] for row in stored}
    for row in rows_of(findings(runs, context.settings.margin_pct)):
        if row["mean_overhead_pct"] is not None:
            yield _about(row["benchmark"], row["metric"], row["setting"]) | {
                "overhead_pct": row["mean_overhead_pct"],
                "sem_pct": row["mean_sem_pct"],
                "n": min(row["n_pre"], row["n_post"]),
                "significant": row["mannwhitney_significant"],
                "verdict": ours.get((row["benchmark"], row["metric"], row["setting"])),
            }


def _counters(context: Context, standing: Row) -> Iterator[Facts]:
    settings = _latest_settings(context, standing)
    for table in counter_tables(context.db, standing["comparison_id"]):
        for row in table["events"] if table["setting"] in settings else ():
            yield _about(table["benchmark"], row["event"], table["setting"]) | {
                "overhead_pct": row["change_pct"],
                "sem_pct": row["sem_pct"],
                "n": min(row["n_pre"], row["n_post"]),
                "significant": row["significant"],
                "verdict": None,
            }


def _about(benchmark: str, metric: str, setting: str) -> Facts:
    machine, known = place_of(None, setting), load_benchmarks().get(benchmark)
    reasons = {
        "substitute": known is not None and known.is_substitute,
        "emulated": machine.startswith("emulated"),
        "native": machine.startswith("native"),
        "simulated": metric == "energy" and "simulated" in setting,
    }
    names = {"benchmark": benchmark, "paper_benchmark": _paper_name(benchmark), "metric": metric, "machine": machine}
    return names | {"not_comparable": [reason for reason, holds in reasons.items() if holds]}


def _paper_name(benchmark: str) -> str | None:
    if known := load_benchmarks().get(benchmark):
        return known.paper_name
    return benchmark.removeprefix("pts-") if benchmark.startswith("pts-") else None


def _funnel(context: Context) -> Facts | None:
    versions = load_profile("paper").versions
    backfills = [each for each in requests.standing(context.db) if (each.kind, each.scope) == ("backfill", versions)]
    if not backfills:
        return None
    rows = outcomes.of_request(context.db, backfills[-1].id)
    measured = [row for row in rows if row["outcome"] == Outcome.MEASURED]
    results = [list(_per_run(context, each)) for each in measured]
    ours = {
        "mapped to a fix": sum(bool(row["commits"]) for row in rows),
        "measured": len(measured),
        "significant": sum(any(row["significant"] for row in found) for found in results),
    }
    return {
        "versions": versions,
        "pending": sum(row["outcome"] == Outcome.PENDING for row in rows),
        "machines": sorted({row["machine"] for found in results for row in found}),
        "steps": [{"step": step, "cves": count, "published": published.FUNNEL[step]} for step, count in ours.items()],
    }
