"""`predict`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from patchwatt.cli.options import Format, FormatOption

_TAKEN_AS_OFF = (
    'The file is taken as counted with all mitigations off. For one counted with them on, sweep with --option "all on".'
)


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
    from patchwatt.cli.predict_view import print_predictions
    from patchwatt.cli.session import session
    from patchwatt.errors import KernelError, UsageError
    from patchwatt.settings import load_settings
    from patchwatt.stages import workload_rates
    from patchwatt.stages.predict import chosen_options, predictions, training_from
    from patchwatt.suite.declaration import read_workload

    if file and workload:
        raise UsageError("Give a perf stat file or --workload, not both.")
    benchmark = read_workload(workload) if workload else None
    mitigated = None if counted_with is None else counted_with is Mitigations.ON
    with session(load_settings(workloads=[workload] if workload else None)) as (context, _):
        training = training_from(context, sweep, mitigated=mitigated)
        chosen = chosen_options(training, options or [])
        if benchmark:
            try:
                found = predictions(training, chosen, *workload_rates.from_a_run(context, benchmark, training))
            except KernelError as error:
                raise UsageError(f"{benchmark.name} could not be counted. {error}") from None
        elif file:
            found = predictions(training, chosen, *workload_rates.from_file(file, training))
            if counted_with is None and found["counted_with"] == "off":
                found["warnings"].append(_TAKEN_AS_OFF)
        else:
            found = predictions(training, chosen, None)
    print_predictions({"workload": benchmark.name if benchmark else file and str(file)} | found, form)
