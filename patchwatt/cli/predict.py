"""`predict`. Each prediction stands beside the model's own error, and never reads like a measurement."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.cli.options import Format, FormatOption
from patchwatt.cli.output import ABSENT, figure, print_table, say, say_wrapped, write_csv, write_json
from patchwatt.cli.session import session
from patchwatt.errors import KernelError, UsageError

if TYPE_CHECKING:
    from collections.abc import Mapping

    from patchwatt.stages.predict import OptionFit, Predictions, RateRange
    from patchwatt.stages.sweep_results import GroupMean

_TAKEN_AS_OFF = (
    'The file is taken as counted with all mitigations off. For one counted with them on, sweep with --option "all on".'
)

CSV_COLUMNS = (
    *("workload", "option", "metric", "predicted_pct", "ci_low", "ci_high", "extrapolated", "benchmarks"),
    *("held_out_error", "held_out_bias", "held_out_inside_interval", "error_without_counters"),
    *("sweep", "place", "counted_with", "warnings"),
)
_SHORT = ("IPC", "BPC", "syscalls", "switches")


class Mitigations(StrEnum):
    ON = "on"
    OFF = "off"


def predict(
    file: Annotated[Path | None, typer.Argument(help="A perf stat file of the workload. Without one: the fit.")] = None,
    workload: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A declared workload, to be counted in one run now.")
    ] = None,
    sweep: Annotated[int | None, typer.Option(metavar="NUMBER", help="The sweep to fit on. Default: the last.")] = None,
    options: Annotated[
        list[str] | None, typer.Option("--option", metavar="NAME", help="Only this option. May be repeated.")
    ] = None,
    counted_with: Annotated[
        Mitigations | None,
        typer.Option(case_sensitive=False, help="The mitigations during the counter run. Default: on, if swept."),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Predict what mitigations cost a workload, from one counter run."""
    from patchwatt.stages import workload_rates
    from patchwatt.stages.predict import chosen_options, predictions, training_from
    from patchwatt.suite.declaration import read_workload

    if file and workload:
        raise UsageError("Give a perf stat file or --workload, not both.")
    benchmark = read_workload(workload) if workload else None
    mitigated = None if counted_with is None else counted_with is Mitigations.ON
    with session(workloads=[workload] if workload else None) as (context, _):
        training = training_from(context, sweep, mitigated=mitigated)
        chosen = chosen_options(training, options or [])
        if benchmark:
            try:
                found = predictions(
                    training, chosen, benchmark.name, *workload_rates.from_a_run(context, benchmark, training)
                )
            except KernelError as error:
                raise UsageError(f"{benchmark.name} could not be counted. {error}") from None
        elif file:
            found = predictions(training, chosen, str(file), *workload_rates.from_file(file, training))
            if counted_with is None and found.counted_with == "off":
                found.warnings.append(_TAKEN_AS_OFF)
        else:
            found = predictions(training, chosen)
    print_predictions(found, form)


def print_predictions(found: Predictions, form: Format) -> None:
    if form is Format.JSON:
        return write_json(found)
    if form is Format.CSV:
        return write_csv((vars(found) | vars(fit) for fit in found.fits), CSV_COLUMNS)
    say_wrapped(f"Model of sweep {found.sweep} of {found.kernel}, {found.place}")
    say(f"\nCounter rates, with the mitigations {found.counted_with}")
    _print_lines([_rate_line(name, each) for name, each in found.rates.items()], found)
    say("\nSpearman correlation with the overhead")
    _print_lines(_correlation_lines(found.fits), found)
    say("\nMeasured on the benchmarks: the geometric mean in %, and the model's mean error in points")
    _print_lines([_fit_line(fit) for fit in found.fits], found)
    say_wrapped(
        "held out: each benchmark by the model of the others. no counters: by the others' mean. "
        "inside: how many lay in their predicted interval."
    )
    if found.workload:
        say(f"\nPredicted for {found.workload}, not measured")
        _print_lines([_prediction_line(fit) for fit in found.fits], found)
    else:
        say("\nGive a perf stat file or --workload for a prediction.")
    if not any(fit.metric == "energy" for fit in found.fits):
        say("Energy: not measured on enough benchmarks, so it is not predicted.")
    for text in found.warnings:
        say_wrapped(f"Warning: {text}")
    return None


def _print_lines(lines: list[dict[str, str]], found: Predictions) -> None:
    columns = [name for name in lines[0] if name != "workload" or found.workload]
    print_table(lines, columns, right=[name for name in columns if name not in ("rate", "option", "metric", "note")])


def _rate_line(name: str, rate: RateRange) -> dict[str, str]:
    figures = {"lowest": rate.low, "highest": rate.high, "workload": rate.workload}
    return {"rate": name.replace("_", " ")} | {heading: figure(value, ".4g") for heading, value in figures.items()}


def _correlation_lines(fits: list[OptionFit]) -> list[dict[str, str]]:
    from patchwatt.study import published
    from patchwatt.study.prediction import RATES

    def line(option: str, metric: str, by_rate: Mapping[str, float | None], runtime: float | None) -> dict[str, str]:
        cells = {short: figure(by_rate.get(name), "+z.2f") for short, name in zip(_SHORT, RATES, strict=True)}
        return {
            "option": option,
            "metric": metric,
            **cells,
            "runtime": figure(runtime if metric == "energy" else None, "+z.2f"),
        }

    rows = published.herzog_correlations()
    theirs = dict(rows.loc[rows["y"] == "energy_overhead", ["x", "spearman"]].to_numpy())
    ours = (line(fit.option, fit.metric, fit.spearman, fit.spearman_of_runtime_and_energy) for fit in fits)
    return [*ours, line("Herzog et al., all on", "energy", theirs, theirs["runtime_overhead"])]


def _fit_line(fit: OptionFit) -> dict[str, str]:
    mean = fit.measured_geometric_mean
    return {
        "option": fit.option,
        "metric": fit.metric,
        "mean": figure(mean.overhead_pct if mean else None, "+z.1f"),
        "95 % interval": _interval(mean),
        "held out": f"{fit.held_out_error:.2f}",
        "no counters": f"{fit.error_without_counters:.2f}",
        "inside": f"{fit.held_out_inside_interval} of {fit.benchmarks}",
    }


def _prediction_line(fit: OptionFit) -> dict[str, str]:
    notes = ["extrapolated"] * bool(fit.extrapolated)
    notes += ["no better than the mean"] * (fit.held_out_error >= fit.error_without_counters > 0)
    return {
        "option": fit.option,
        "metric": fit.metric,
        "predicted %": f"{fit.predicted_pct:+z.1f}",
        "95 % interval": _interval(fit),
        "note": ", ".join(notes),
    }


def _interval(row: OptionFit | GroupMean | None) -> str:
    return f"{row.ci_low:+z.1f}..{row.ci_high:+z.1f}" if row and row.ci_low is not None else ABSENT
