"""`demo`: a short script of ordinary commands."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from patchwatt.cli.output import tell
from patchwatt.cli.session import showing_progress

FIXES = (
    "CVE-2026-43303",  # one inlined line, on every freed page
    "CVE-2026-46300",  # runs under one benchmark
    "CVE-2026-53352",  # runs once a process
    "CVE-2026-52946",  # in the build, but no benchmark runs it
    "CVE-2026-53130",  # not in the build
)


def demo(
    source: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder with Linux 6.1.170 and 6.1.176, instead of a download.")
    ] = None,
) -> None:
    """Run the whole pipeline on real Linux source and real CVE fixes, through Airflow."""
    from patchwatt.demo.history import demo_repository
    from patchwatt.settings import load_settings
    from patchwatt.stack import lifecycle

    settings = load_settings()
    with showing_progress() as display:
        linux = demo_repository(settings.home, source, display)
    tell(f"Linux with twelve real CVE fixes, from {linux.origin}, is in {linux.repository}")
    tree = ["--tree", str(linux.repository)]
    one_kernel = ["compare", *tree, "--pre", linux.base, "--post", linux.base]
    was_up = lifecycle.state(settings).is_up
    try:
        _type("up")
        _type("ingest", str(linux.fixes_csv))
        _type("run", *FIXES, *tree, "--benchmark", "quick")
        _type(*one_kernel, "--pre-options", "pti=off", "--post-options", "pti=on", "--benchmark", "context")
        _type(*one_kernel, "--name", "control", "--benchmark", "fork")
        _type("show", FIXES[1])
        _type("status")
        _type("analyze")
        _type("up")
    except KeyboardInterrupt:
        if not was_up:
            lifecycle.down(settings)
        raise
    tell("\nOpen that address to see the DAG runs. `patchwatt down` stops the stack.")


def _type(*words: str) -> None:

    from patchwatt.processes import child

    tell(f"\n$ patchwatt {shlex.join(words)}")
    with child([sys.executable, "-m", "patchwatt", *words]) as process:
        status = process.wait()
    if status:
        raise typer.Exit(status)
