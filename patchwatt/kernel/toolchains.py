"""Which compiler builds which kernel. One that the host lacks is installed from conda-forge."""

import asyncio
import platform
import re
import shlex
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.files import file_lock
from patchwatt.base.processes import find_program, output_of
from patchwatt.base.progress import Progress, silent

CHANNEL = "conda-forge"
PROGRAM_PREFIX = "x86_64-conda-linux-gnu-"


class BuildSettings(Protocol):
    """All that a build reads of the settings."""

    home: Path
    toolchain: str | None
    build_container: str | None
    build_jobs: int


@dataclass(frozen=True)
class Toolchain:
    """Says what the compiler is, not where, so that it means the same on every builder."""

    name: str
    """For people: the versions of the compiler and the linker."""
    gcc_major: int
    packages: tuple[str, ...] = ()
    """What to install from conda-forge. Empty for the builder's own toolchain."""


def _from_conda(gcc: str, binutils: str) -> Toolchain:
    packages = (f"gcc_impl_linux-64={gcc}", f"binutils_impl_linux-64={binutils}")
    return Toolchain(f"gcc {gcc}, binutils {binutils} (conda-forge)", int(gcc.split(".")[0]), packages)


# From which series on, the major versions of the host's gcc that are used as they are, and what serves otherwise.
# gcc 7.5 is the oldest that conda-forge has with retpolines and today's program names.
ERAS = (
    ((6, 14), range(9, 16), _from_conda("13.4.0", "2.40")),
    ((5, 16), range(9, 15), _from_conda("12.4.0", "2.40")),
    ((5, 9), range(8, 11), _from_conda("10.4.0", "2.36.1")),
    ((4, 19), range(7, 10), _from_conda("8.5.0", "2.36.1")),
    ((0, 0), range(5, 8), _from_conda("7.5.0", "2.36.1")),
)


def series_of(release: str) -> str:
    """`6.1` of `6.1.170`, and `6.2` of `6.2-rc1`."""
    return ".".join(re.split(r"\D", release)[:2])


def series_order(series: str) -> tuple[int, ...]:
    return tuple(map(int, series.split(".")))


def toolchain_for(settings: BuildSettings, *series: str) -> Toolchain:
    """The toolchain of the oldest series, since new kernels bear old compilers better than the reverse."""
    own, oldest = own_toolchain(settings), min(map(series_order, series))
    suitable, other = next((versions, other) for first, versions, other in ERAS if first <= oldest)
    is_chosen = settings.toolchain or settings.build_container
    return own if is_chosen or (own.gcc_major in suitable and platform.machine() == "x86_64") else other


def own_toolchain(settings: BuildSettings) -> Toolchain:
    """The toolchain that the settings name, or else the host's."""
    settings.home.mkdir(parents=True, exist_ok=True)
    container = container_command(settings, settings.home)
    programs = [own_prefix(settings) + name for name in ("gcc", "ld")]
    try:
        return _identify(container, *(programs if container else map(find_program, programs)))
    except InfraError as error:
        if settings.toolchain and not container:
            raise UsageError(
                f"The setting toolchain = {settings.toolchain!r} leads to no working gcc and ld. Give the folder "
                "that holds them, or what comes before `gcc` in the compiler's path."
            ) from error
        raise


def own_prefix(settings: BuildSettings) -> str:
    """What comes before `gcc` in the compiler's path, as in CROSS_COMPILE."""
    if not settings.toolchain or settings.build_container or "/" not in settings.toolchain:
        return settings.toolchain or ""
    named = Path(settings.toolchain).expanduser().absolute()
    for folder in (named / "bin", named):
        if compilers := sorted(folder.glob("*gcc"), key=lambda path: len(path.name)):
            return str(compilers[0]).removesuffix("gcc")
    return str(named).removesuffix("gcc")


def container_command(settings: BuildSettings, folder: Path) -> tuple[str, ...]:
    """What goes before a build command. `{folder}` stands for the folder that the container must see."""
    try:
        words = shlex.split(settings.build_container or "")
    except ValueError as error:
        raise UsageError(f"The setting build_container is not a command: {error}.") from None
    return tuple(word.replace("{folder}", str(folder)) for word in words)


@cache
def _identify(container: tuple[str, ...], gcc: str, ld: str) -> Toolchain:
    def ask(program: str, question: str) -> str:
        return output_of([*container, "env", "LC_ALL=C", program, question]).partition("\n")[0]

    major = int(re.split(r"\D", ask(gcc, "-dumpversion"))[0])
    return Toolchain(f"{ask(gcc, '--version')}, {ask(ld, '--version')}", major)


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
