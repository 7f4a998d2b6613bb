import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated

import typer

from patchwatt.base.errors import UsageError
from patchwatt.base.files import machine_lock
from patchwatt.base.host.access import LocalHost
from patchwatt.base.settings import load_settings
from patchwatt.measure.energy.meter import Metering, Reading, filtering_caveat
from patchwatt.measure.energy.rapl import is_filtering
from patchwatt.ui.cli.options import Format, FormatOption
from patchwatt.ui.cli.output import print_rows, say, tell, write_json

STANDARD_ERROR = 2
USUAL_DOMAINS = ("core", "dram", "wall")


def meter(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Run as given, without a shell.")],
    form: FormatOption = Format.TABLE,
) -> None:
    """Measure the time and CPU package energy of a command. Its own output goes to standard error."""
    settings = load_settings()
    host = LocalHost(settings.sysfs)
    with Metering.of(settings, settings.sampler_core).open(host) as instrument, ExitStack() as held:
        environment = dict(os.environ)
        if instrument.source or instrument.wall:
            # Another job's energy would count as the command's. That may be patchwatt itself, so it gets other locks.
            held.enter_context(machine_lock(settings.lock_dir, alone=True, progress=lambda text, *_: tell(text)))
            environment["PATCHWATT_LOCK_DIR"] = held.enter_context(tempfile.TemporaryDirectory())
        instrument.start()
        try:
            status = subprocess.run(command, stdout=STANDARD_ERROR, env=environment, check=False).returncode
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}.") from None
        reading = instrument.stop()
    caveat = instrument.source and filtering_caveat(is_filtering(host, settings.home))
    caveats = (caveat,) if caveat else ()
    facts = vars(reading) | {"exit_status": status}
    if form is Format.JSON:
        trace = reading.trace and [round(watts, 3) for watts in reading.trace]
        write_json(facts | {"trace": trace, "caveats": caveats})
    elif form is Format.CSV:
        others = {f"{domain}_joules": reading.domains.get(domain) for domain in (*USUAL_DOMAINS, *reading.domains)}
        row = facts | others | {"caveats": caveat}
        if caveat:  # These rows become samples files, and blurred joules must not reach a verdict.
            row |= dict.fromkeys({"joules", *others} - {"wall_joules"}) | {"missing": caveat}
        print_rows([row], ["seconds", "joules", "source", "missing", "exit_status", *others, "caveats"], form)
    else:
        say(*_described(reading, caveats))
    if status:
        raise UsageError(f"{command[0]} failed with status {status}, so these are the figures of a failed run.")


def _described(reading: Reading, caveats: tuple[str, ...]) -> Iterator[str]:
    yield f"Time:   {reading.seconds:.3f} s"
    others = {domain: f"not measured: {why}" for domain, why in reading.absent.items()}
    if reading.joules is None:
        yield f"Energy: not measured: {reading.missing}"
    else:
        yield f"Energy: {reading.joules:.3f} J ({'; '.join((str(reading.source), *caveats))})"
        others = {"core": "not available", "dram": "not available"} | others
    others |= {domain: f"{joules:.3f} J" for domain, joules in reading.domains.items()}
    yield from (f"  {domain}: {text}" for domain, text in others.items())
