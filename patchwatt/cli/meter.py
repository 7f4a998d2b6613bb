"""`meter`."""

from typing import Annotated

import typer

from patchwatt.cli.options import Format, FormatOption

STANDARD_ERROR = 2


def meter(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Run as given, without a shell.")],
    form: FormatOption = Format.TABLE,
) -> None:
    """Measure the time and CPU package energy of a command. Its own output goes to standard error."""
    import subprocess

    from patchwatt.cli.output import print_rows, say, write_json
    from patchwatt.errors import UsageError
    from patchwatt.measure.meter import open_meter
    from patchwatt.settings import load_settings

    with open_meter(load_settings().sysfs) as instrument:
        instrument.start()
        try:
            status = subprocess.run(command, stdout=STANDARD_ERROR, check=False).returncode
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}.") from None
        reading = instrument.stop()
    facts = vars(reading) | {"exit_status": status}
    if form is Format.JSON:
        write_json(facts)
    elif form is Format.CSV:
        print_rows([facts], ["seconds", "joules", "source", "missing", "exit_status"], form)
    else:
        energy = f"not measured: {reading.missing}" if reading.joules is None else f"{reading.joules:.3f} J"
        say(f"Time:   {reading.seconds:.3f} s\nEnergy: {energy}" + (f" ({reading.source})" if reading.source else ""))
        for domain, joules in reading.domains.items():
            say(f"  {domain}: {joules:.3f} J")
    if status:
        raise UsageError(f"{command[0]} failed with status {status}, so these are the figures of a failed run.")
