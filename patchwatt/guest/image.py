"""The guest's disk: Debian packages, the benchmarks' programs and the agent, on ext4."""

import logging
import platform
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from patchwatt.debian.archive import Archive
from patchwatt.debian.ext4 import is_whole, make_ext4
from patchwatt.errors import InfraError, UsageError
from patchwatt.files import atomically
from patchwatt.guest import shared_image
from patchwatt.guest.cache import in_use, locked_cache, remove_old
from patchwatt.guest.contents import contents_for, downloaded, key_of
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings
from patchwatt.store import is_shared, open_store
from patchwatt.suite.catalog import Needs, guest_needs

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
    """For all built-in benchmarks and the workloads of the settings. The store's, if it has one."""
    return stored_image(settings, progress) or _chosen_anew(settings, progress)


def stored_image(settings: Settings, progress: Progress = silent) -> GuestImage | None:
    store, key = open_store(settings), _key_for(settings)
    if not (choice := shared_image.chosen(store, key)):
        return None
    with locked_cache(settings, progress) as cache:
        if not is_whole(path := _path_of(choice.id, cache)):
            progress("fetching the guest image")
            if not shared_image.fetch_disk(store, choice, path):
                return None
        elif not shared_image.has_disk(store, choice):
            shared_image.choose(store, key, path, choice.tools, choice.missing)
        _hand_out(path)
    return GuestImage(path, choice.id, choice.tools, choice.missing)


def renewed_image(settings: Settings, *, update: bool, progress: Progress = silent) -> GuestImage:
    """Another image is another setting, so the store's stays unless it lacks a package or an update is asked for."""
    store, key = open_store(settings), _key_for(settings)
    if not update and (image := stored_image(settings, progress)) and not image.missing:
        return image
    refresh_packages(settings, update=update, progress=progress)
    image = _chosen_anew(settings, progress)
    for other in set(shared_image.keys(store)) - {key} if update else ():
        shared_image.forget(store, other)
    return image


def image_of(settings: Settings, needs: Needs, progress: Progress = silent) -> GuestImage:
    if platform.machine() != "x86_64":
        raise InfraError(f"The guest's programs are compiled here, which needs x86_64, not {platform.machine()}.")
    with locked_cache(settings, progress) as cache:
        archive = Archive(settings, cache, progress)
        contents = contents_for(needs, archive, cache)
        if not is_whole(_path_of(contents.id, cache)):
            contents = downloaded(needs, archive, cache)
            for name, reason in contents.missing.items():
                log.warning("The guest image lacks %s, so benchmarks that need it are skipped. %s", name, reason)
        if not is_whole(path := _path_of(contents.id, cache)):
            with atomically(path) as image, tempfile.TemporaryDirectory(dir=image.parent) as folder:
                root = contents.fill(Path(folder), archive, progress)
                progress("making the guest's file system")
                make_ext4(image, root.folder, contents.id)
        _hand_out(path)
    return GuestImage(path, contents.id, {each.name: each.version for each in contents.packages}, contents.missing)


def refresh_packages(settings: Settings, *, update: bool, progress: Progress = silent) -> None:
    """The next image tries failed downloads again, and with `update` has the mirror's present versions."""
    with locked_cache(settings, progress) as cache:
        archive = Archive(settings, cache, progress)
        archive.forget_failures()
        if update:
            archive.update()


def _chosen_anew(settings: Settings, progress: Progress) -> GuestImage:
    if settings.workloads:
        _check_package_names(settings, progress)
    image, store = image_of(settings, guest_needs(settings.workloads), progress), open_store(settings)
    if is_shared(settings) or shared_image.keys(store):
        progress("storing the guest image")
        with locked_cache(settings, progress):
            shared_image.choose(store, _key_for(settings), image.path, image.tools, image.missing)
    return image


def _key_for(settings: Settings) -> str:
    return key_of(guest_needs(settings.workloads), settings.debian_release)


def _hand_out(path: Path) -> None:
    if earlier := _handed_out.get(path):
        earlier.close()
    _handed_out[path] = in_use(path)
    remove_old(path.parent, IMAGES_KEPT)


def _path_of(image_id: str, cache: Path) -> Path:
    return cache / "images" / f"{image_id}.ext4"


def _check_package_names(settings: Settings, progress: Progress) -> None:
    """A release may lack a built-in benchmark's package, but in a user's file that is likelier a slip."""
    built_in = guest_needs(()).packages
    with locked_cache(settings, progress) as cache:
        archive = Archive(settings, cache, progress)
        for workload in settings.workloads:
            for name in archive.unknown(guest_needs([workload]).packages - built_in):
                hint = f" Did you mean {close}?" if (close := archive.similar_name(name)) else ""
                raise UsageError(f"{workload}: packages: Debian {archive.release} has no package {name!r}.{hint}")
