"""Toolchains from conda-forge, installed on demand."""

import asyncio
import re
import shutil
from pathlib import Path

from patchwatt.errors import InfraError
from patchwatt.locks import file_lock
from patchwatt.progress import Progress, silent

CHANNEL = "conda-forge"
PROGRAM_PREFIX = "x86_64-conda-linux-gnu-"


def installed_prefix(toolchains: Path, packages: tuple[str, ...], progress: Progress) -> str:
    """What comes before `gcc` in the compiler's path."""
    name = "-".join(re.sub(r"_impl.*=", "-", package) for package in packages)
    try:
        install_once(toolchains / name, packages, progress)
    except InfraError as error:
        raise InfraError(f"{error}\nWithout a network, name a ready toolchain in the setting `toolchain`.") from error
    return f"{toolchains / name}/bin/{PROGRAM_PREFIX}"


def install_once(folder: Path, packages: tuple[str, ...], progress: Progress = silent) -> None:
    # A conda prefix cannot be moved into place, so a mark says that it is whole.
    whole, downloads = folder / "installed", folder.parent / "downloads"
    with file_lock(folder.parent / "install.lock"):
        if not whole.exists():
            progress(f"installing {folder.name} from {CHANNEL}")
            shutil.rmtree(folder, ignore_errors=True)
            try:
                asyncio.run(_install(packages, folder, downloads))
            except Exception as error:  # rattler's errors share no narrower base
                raise InfraError(f"Could not install {' and '.join(packages)} from {CHANNEL}: {error}") from error
            shutil.rmtree(downloads, ignore_errors=True)
            whole.touch()


async def _install(packages: tuple[str, ...], folder: Path, downloads: Path) -> None:
    import rattler  # a large native library that most builds never need

    records = await rattler.solve(
        [CHANNEL],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, cache_dir=downloads, show_progress=False)
