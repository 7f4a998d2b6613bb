"""`prices`: a CPU model's table, and this host's timings beside it."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from patchwatt.base.errors import UsageError
from patchwatt.base.files import machine_lock
from patchwatt.base.host.access import LocalHost
from patchwatt.base.host.cpus import cpu_model_of
from patchwatt.base.settings import Settings, load_settings
from patchwatt.estimate.cpu_model import SHIPPED, CpuModel, load_model
from patchwatt.estimate.host_prices import HostPrices, nearest_model, time_host
from patchwatt.estimate.operations import PRICED, Operation
from patchwatt.ui.cli.options import Format, FormatOption
from patchwatt.ui.cli.output import figure, print_result, print_table, say, say_wrapped, tell

_COLUMNS = ("operation", "cycles", "source")
_OF_THE_HOST = ("host", "ratio", "back_to_back", "amid_work")


def prices(
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Default: the `model` setting, or with --host the nearest to this CPU."),
    ] = None,
    host: Annotated[bool, typer.Option("--host", help="Time this host, and show it beside the model.")] = False,
    write: Annotated[Path | None, typer.Option(metavar="FILE", help="Write this host's own table.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the cycles that estimates charge for each class of operation, or check them against this host."""
    if write and not host:
        raise UsageError("--write writes this host's timings. Give --host too.")
    settings = load_settings()
    if host:
        table, timed = _timed(settings, model, write)
    else:
        table, timed = load_model(model or settings.model), None
    rows = [_row(each, table, timed) for each in PRICED]
    result = {"model": table.name, **table.model_dump(include={"about", "ghz", "error_factor", "sources"})}
    result |= {"host": timed and {"cpu": timed.cpu, "ghz": timed.ghz}, "prices": rows}
    columns = (*_COLUMNS, *_OF_THE_HOST) if timed else _COLUMNS
    print_result(result, form, partial(_print, columns=columns), rows, columns)


def _timed(settings: Settings, model: str | None, write: Path | None) -> tuple[CpuModel, HostPrices]:
    cpu = cpu_model_of(LocalHost())
    table = load_model(model or nearest_model(cpu))
    with machine_lock(settings.lock_dir, alone=False, progress=lambda text, *_: tell(text)):
        timed = time_host(cpu, table)
    if write:
        like = table.name if table.name in SHIPPED else nearest_model(cpu)
        try:
            write.write_text(timed.as_model_file(write.stem, like), encoding="utf-8", errors="replace")
        except OSError as error:
            raise UsageError(f"Cannot write {write}: {error.strerror}.") from None
        tell(f"Wrote {write}. Estimate for this host with --model {write}.")
    return table, timed


def _row(operation: Operation, model: CpuModel, timed: HostPrices | None) -> dict[str, Any]:
    cycles, source = model.cycles[operation.key]
    row = {"operation": operation.key, "cycles": cycles, "source": source, **dict.fromkeys(_OF_THE_HOST)}
    if timed and (timing := timed.timings.get(operation)):
        row |= {"host": timing.price, "ratio": round(timing.price / cycles, 2) if cycles else None, **vars(timing)}
    return row


def _print(result: dict[str, Any], columns: tuple[str, ...]) -> None:
    say_wrapped("{model}: {about}, at {ghz:g} GHz.".format_map(result))
    if result["host"]:
        say_wrapped(
            "host: {cpu}, timed at {ghz:g} GHz. The ratio is the host's to the model's.".format(**result["host"])
        )
    say()
    forms = dict.fromkeys(("cycles", *_OF_THE_HOST), "g") | {"ratio": ".2f"}
    print_table(
        (row | {key: figure(row[key], each) for key, each in forms.items()} for row in result["prices"]), columns
    )
    say()
    for key, source in result["sources"].items():
        if any(row["source"] == key for row in result["prices"]):
            say_wrapped(f"{key}: {source}")
    say_wrapped(
        "The range of an estimate allows for prices that are off by a factor of {error_factor:g}.".format(**result)
    )
