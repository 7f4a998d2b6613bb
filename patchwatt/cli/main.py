"""The `patchwatt` command: its table of sub-commands, and how errors become exit codes."""

import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from patchwatt import __version__
from patchwatt.cli import (
    benchmarks,
    compare,
    cves,
    demo,
    doctor,
    ingest,
    meter,
    operations,
    predict,
    reproduce,
    results,
    run,
    show,
    stack,
    study,
    sweep,
    topdown,
)
from patchwatt.cli.options import Command
from patchwatt.cli.session import stop_on_signals
from patchwatt.errors import InfraError, PatchwattError
from patchwatt.formats import LogFormatter, hanging

INTERRUPTED = 130

COMMANDS: list[Callable[..., None]] = [
    *(demo.demo, stack.up, stack.down, stack.status, stack.worker, stack.service, doctor.doctor),
    *(ingest.ingest, cves.cves, run.run, run.backfill, reproduce.reproduce, show.show, run.retry),
    *(compare.compare, compare.prefilter, sweep.sweep, meter.meter, benchmarks.benchmarks, benchmarks.image),
    *(results.analyze, results.export, results.report, study.study, topdown.topdown, predict.predict),
    *(operations.backup, operations.restore, operations.clean),
]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in COMMANDS:
    # Options after the measured command's name are its own.
    app.command(cls=Command, context_settings={"allow_interspersed_args": command is not meter.meter})(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"patchwatt {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """What a Linux security fix or CPU mitigation costs in time and energy."""


def main() -> None:
    stop_on_signals()
    if logging.lastResort:  # It prints the library's warnings.
        logging.lastResort.setFormatter(LogFormatter())
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run()
    except SystemExit as end:
        if end.code == INTERRUPTED:
            print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    except PatchwattError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(str(error), InfraError.exit_code)
    except Exception as error:
        # Exit code 1 means that a gate tripped, so nothing else may end with it.
        import psycopg

        from patchwatt.database.connection import cause_of

        if isinstance(error, psycopg.OperationalError):
            _fail(f"PostgreSQL failed: {cause_of(error)}", InfraError.exit_code)
        print(hanging(traceback.format_exc()), file=sys.stderr)
        sys.exit(InfraError.exit_code)


def _run() -> None:
    try:
        try:
            app(prog_name="patchwatt")
        finally:
            sys.stdout.flush()
    except (BrokenPipeError, SystemExit) as end:
        # The reader has seen enough, as `head` does. Typer would exit with 1, which means that a gate tripped.
        if isinstance(end, BrokenPipeError) or isinstance(end.__context__, BrokenPipeError):
            os._exit(128 + signal.SIGPIPE)
        raise


def _fail(message: str, code: int) -> NoReturn:
    print(hanging(f"patchwatt: {message}"), file=sys.stderr)
    sys.exit(code)
