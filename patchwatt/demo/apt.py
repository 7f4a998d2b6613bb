"""Downloads Debian packages without root, and without changing the system's package lists."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from patchwatt.errors import InfraError
from patchwatt.processes import output_of
from patchwatt.progress import Progress

SCRATCH = "apt"

_APT = ("apt-get", "-qq", "-o", "Acquire::Retries=2", "-o", "Acquire::http::Timeout=30")
_HOOKS = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats")


def download(package: str, versions: Sequence[str], folder: Path, progress: Progress) -> list[Path]:
    """apt checks each file against its signed lists."""
    if not shutil.which("apt-get"):
        raise InfraError("not installed")
    wanted = {f"{package}={version}": folder / f"{package}_{version}_all.deb" for version in versions}
    scratch = folder / SCRATCH
    scratch.mkdir(exist_ok=True)
    try:
        _download_missing(wanted, [], scratch, progress)
    except InfraError:
        progress("reading apt's current package lists")
        _download_missing(wanted, _fresh_lists(scratch), scratch, progress)
    return list(wanted.values())


def _download_missing(wanted: dict[str, Path], options: list[str], scratch: Path, progress: Progress) -> None:
    missing = [request for request, file in wanted.items() if not file.exists()]
    if missing:
        # One release is of no use without the other.
        output_of([*_APT, *options, "--print-uris", "download", *missing], cwd=scratch)
    for done, request in enumerate(missing, len(wanted) - len(missing)):
        progress("downloading Linux source with apt", done, len(wanted))
        output_of([*_APT, *options, "download", request], cwd=scratch)
        (scratch / wanted[request].name).replace(wanted[request])


def _fresh_lists(scratch: Path) -> list[str]:
    """The options that make apt use package lists of our own."""
    (scratch / "lists/partial").mkdir(parents=True, exist_ok=True)
    no_hooks = scratch / "apt.conf"
    no_hooks.write_text("".join(f"#clear APT::Update::{hook};\n" for hook in _HOOKS))
    options = ["-c", str(no_hooks), "-o", f"Dir::State::lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}"]
    # One broken third-party source fails the update, but the other lists are still good.
    with suppress(InfraError):
        output_of([*_APT, *options, "update"], timeout=300)
    return options
