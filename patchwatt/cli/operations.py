"""`backup`, `restore` and `clean`."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from patchwatt.cli.options import Format, FormatOption
from patchwatt.errors import UsageError

if TYPE_CHECKING:
    from patchwatt.backup.archive import Manifest

_PIPE = Path("-")


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The tar file to write, or - for standard output.")],
    everything: Annotated[bool, typer.Option("--all", help="Also built kernels, maps and task logs.")] = False,
) -> None:
    """Save both databases and the files that cannot be made again. The pipeline may go on meanwhile."""
    from patchwatt.backup.actions import take
    from patchwatt.cli.output import tell
    from patchwatt.cli.session import showing_progress
    from patchwatt.settings import load_settings

    settings, warnings = load_settings(), list[str]()
    with _created(file) as output, showing_progress() as display:
        manifest = take(settings, output, everything=everything, progress=display, warn=warnings.append)
    tell(*warnings, f"Saved {_described(manifest)}.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup, or - for standard input.")],
    check: Annotated[bool, typer.Option("--check", help="Only check the file. Needs no database.")] = False,
    no_airflow: Annotated[bool, typer.Option("--no-airflow", help="Leave Airflow's database as it is.")] = False,
) -> None:
    """Put a backup into a home or deployment that has no data yet."""
    from patchwatt.backup import actions as restoring
    from patchwatt.backup.archive import checked_archive
    from patchwatt.cli.output import tell
    from patchwatt.cli.session import showing_progress
    from patchwatt.settings import load_settings

    settings, warnings = load_settings(), list[str]()
    name = "Standard input" if file == _PIPE else str(file)
    with (
        _seekable(file, name, settings.home) as path,
        checked_archive(path, name) as archive,
        showing_progress() as display,
    ):
        restoring.require_known(archive.manifest)
        if not check:
            restoring.restore(settings, archive, with_airflow=not no_airflow, progress=display, warn=warnings.append)
    tell(*warnings, f"{'It is whole, with' if check else 'Restored'} {_described(archive.manifest)}.")


def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be removed.")] = False,
    keep_days: Annotated[
        float | None, typer.Option(metavar="N", help="How long task logs and Airflow's runs stay.")
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Remove old task logs and runs, unused artifacts and unfinished files. Samples always stay."""
    from patchwatt.cli.output import print_rows, tell
    from patchwatt.settings import load_settings
    from patchwatt.stack import clean as cleaning

    removed = cleaning.clean(load_settings(keep_days=keep_days), dry_run=dry_run)
    print_rows([vars(each) for each in removed], ["what", "count", "bytes"], form)
    if dry_run:
        tell("Nothing was removed.")


@contextmanager
def _created(file: Path) -> Iterator[BinaryIO]:
    """Private, since it holds Airflow's users and any password in a repository's address."""
    import os

    from patchwatt.files import atomically

    if file == _PIPE:
        if sys.stdout.isatty():
            raise UsageError("A backup is not text. Redirect it, or name a file.")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if os.path.lexists(file):
        raise UsageError(f"{file} exists, and a backup replaces nothing. Name a new file.")
    with atomically(file) as draft:
        draft.touch(mode=0o600)
        with draft.open("wb") as output:
            yield output


@contextmanager
def _seekable(file: Path, name: str, home: Path) -> Iterator[Path]:
    """A backup is read twice, first to check it."""
    from patchwatt.backup.archive import HEAD_BYTES, require_tar

    if file != _PIPE and not file.is_fifo():
        yield file
        return
    if file == _PIPE and sys.stdin.isatty():
        raise UsageError("Redirect a backup into this command, or name its file.")
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=home) as folder:
        with sys.stdin.buffer if file == _PIPE else file.open("rb") as source, Path(folder, "copy").open("wb") as copy:
            require_tar(head := source.read(HEAD_BYTES), name)
            copy.write(head)
            shutil.copyfileobj(source, copy)
        yield Path(folder, "copy")


def _described(manifest: "Manifest") -> str:
    from datetime import UTC

    from patchwatt.backup.archive import AIRFLOW_DUMP, STORE

    files = sum(name.startswith(STORE) for name in manifest.hashes)
    counts = ", ".join(
        f"{name.replace('cves', 'CVEs')}: {n:,}" for name, n in (manifest.rows | {"files": files}).items()
    )
    airflow = "has" if AIRFLOW_DUMP in manifest.hashes else "lacks"
    when = f"{manifest.taken_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return f"the state of {when} ({counts}). The backup {airflow} Airflow's database"
