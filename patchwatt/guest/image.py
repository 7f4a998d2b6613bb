"""The guest's disk: Debian packages, the benchmarks' programs and the agent, on ext4."""

import logging
import platform
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from patchwatt.debian.archive import Archive
from patchwatt.debian.ext4 import make_ext4
from patchwatt.errors import InfraError, UsageError
from patchwatt.files import atomically
from patchwatt.guest.benchmarks import Needs, guest_needs
from patchwatt.guest.cache import in_use, locked_cache, remove_old
from patchwatt.guest.contents import Contents, contents_for, downloaded
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings

IMAGES_KEPT = 4

log = logging.getLogger(__name__)

_handed_out: dict[Path, BinaryIO] = {}
"""A job may boot an image hours after it asked for it, so none is removed while this process lives."""


@dataclass(frozen=True)
class GuestImage:
    path: Path
    id: str
    """The hash of everything that went in."""
    tools: dict[str, str]
    """The version of each Debian package."""
    missing: dict[str, str] = field(default_factory=dict)
    """The packages that could not be had, each with the reason."""


def guest_image(settings: Settings, progress: Progress = silent) -> GuestImage:
    """For all built-in benchmarks and the workloads of the settings."""
    if settings.workloads:
        _check_package_names(settings, progress)
    return image_of(settings, guest_needs(settings.workloads), progress)


def image_of(settings: Settings, needs: Needs, progress: Progress = silent) -> GuestImage:
    if platform.machine() != "x86_64":
        raise InfraError(f"The guest's programs are compiled here, which needs x86_64, not {platform.machine()}.")
    with locked_cache(settings, progress) as cache:
        archive = Archive(settings, cache, progress)
        contents = contents_for(needs, archive, cache)
        if not _path_of(contents, cache).exists():
            contents = downloaded(needs, archive, cache)
            for name, reason in contents.missing.items():
                log.warning("The guest image lacks %s, so benchmarks that need it are skipped. %s", name, reason)
        if not (path := _path_of(contents, cache)).exists():
            with atomically(path) as image, tempfile.TemporaryDirectory(dir=image.parent) as folder:
                root = contents.fill(Path(folder), archive, progress)
                progress("making the guest's file system")
                make_ext4(image, root.folder, contents.id)
        if earlier := _handed_out.get(path):
            earlier.close()
        _handed_out[path] = in_use(path)
        remove_old(path.parent, IMAGES_KEPT)
    return GuestImage(path, contents.id, {each.name: each.version for each in contents.packages}, contents.missing)


def refresh_packages(settings: Settings, *, update: bool, progress: Progress = silent) -> None:
    """The next image tries failed downloads again, and with `update` has the mirror's present versions."""
    with locked_cache(settings, progress) as cache:
        archive = Archive(settings, cache, progress)
        archive.forget_failures()
        if update:
            archive.update()


def _path_of(contents: Contents, cache: Path) -> Path:
    return cache / "images" / f"{contents.id}.ext4"


def _check_package_names(settings: Settings, progress: Progress) -> None:
    """A release may lack a built-in benchmark's package, but in a user's file that is likelier a slip."""
    built_in = guest_needs(()).packages
    with locked_cache(settings, progress) as cache:
        archive = Archive(settings, cache, progress)
        for workload in settings.workloads:
            for name in archive.unknown(guest_needs([workload]).packages - built_in):
                hint = f" Did you mean {close}?" if (close := archive.similar_name(name)) else ""
                raise UsageError(f"{workload}: packages: Debian {archive.release} has no package {name!r}.{hint}")
