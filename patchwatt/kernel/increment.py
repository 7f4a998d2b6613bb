"""What differs from the last build in a work folder, and a shortcut when that is only `.c` files.

Half of a relink's time goes to make checking folders in which nothing changed.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.files import atomically
from patchwatt.kernel.dependencies import Records
from patchwatt.kernel.recipe import Recipe
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.toolchains import series_order
from patchwatt.kernel.workspace import Workspace

# Older kbuild forgets the modules of folders that it does not visit.
FIRST_SERIES_WITH_SHORTCUT = (6, 1)


@dataclass(frozen=True)
class Increment:
    workspace: Workspace
    users: dict[str, list[str]]
    """For each changed file, the targets that the last build made from it."""
    allows_shortcut: bool

    @property
    def targets(self) -> set[str]:
        return {target for targets in self.users.values() for target in targets}

    def shortcut(self) -> list[str]:
        """Variables that keep make to the folders of `targets`."""
        script = shutil.copyfile(BUNDLE / "workers/builder/make-some", self.workspace.folder / "make-some")
        folders = {str(folder) for target in self.targets for folder in PurePosixPath(target).parents}
        return [f"MAKE=sh {script}", f"WANTED_FOLDERS={' '.join(sorted(folders))}"]

    def is_built(self) -> bool:
        """False after a shortcut if an object belongs to another folder's Makefile, as those of virt/kvm do."""
        tree, objects = self.workspace.tree, self.workspace.objects
        return all(
            (objects / target).stat().st_mtime_ns >= (tree / source).stat().st_mtime_ns
            for source, targets in self.users.items()
            for target in targets
        )


def begin_increment(workspace: Workspace, repository: Repository, recipe: Recipe) -> Increment | None:
    """None unless the last build here finished. From now until `finish_increment`, none has."""
    note = _note_of(workspace)
    if not note.exists():
        return None
    last = json.loads(note.read_text())
    note.unlink()
    try:
        fields = repository.git("diff-tree", "-r", "-z", "--name-status", last["tree"], recipe.tree).split("\0")
    except InfraError:  # that tree came from another repository
        return None
    statuses = dict(zip(fields[1::2], fields[::2], strict=False))
    used = json.loads(_listing_of(workspace).read_bytes())
    users = {path: used.get(path, []) for path in statuses}
    allows_shortcut = (
        series_order(recipe.series) >= FIRST_SERIES_WITH_SHORTCUT
        and last["adjustments"] == recipe.adjustments
        and all(status == "M" and _is_plain_source(path, users[path]) for path, status in statuses.items())
    )
    return Increment(workspace, users, allows_shortcut)


def finish_increment(workspace: Workspace, recipe: Recipe) -> Path:
    """Returns the JSON of used files. Most commits change no `#include`, and then the last one stands."""
    listing, stamp = _listing_of(workspace), workspace.folder / "used-files.stamp"
    records = Records(workspace.tree, workspace.objects)
    fingerprint = records.fingerprint()
    if not (stamp.exists() and stamp.read_text() == fingerprint):
        stamp.unlink(missing_ok=True)
        _write(listing, json.dumps(records.used_files(), separators=(",", ":")))
        _write(stamp, fingerprint)
    _write(_note_of(workspace), json.dumps({"tree": recipe.tree, "adjustments": recipe.adjustments}))
    return listing


def _is_plain_source(path: str, targets: list[str]) -> bool:
    """Nothing is generated from it, and it is no part of a tool that handles other objects."""
    is_tool = path.startswith(("scripts/", "tools/", "arch/x86/tools/"))
    return path.endswith(".c") and not is_tool and all(target.endswith(".o") for target in targets)


def _note_of(workspace: Workspace) -> Path:
    # Among the objects, so that it goes when they do.
    return workspace.objects / ".last-build.json"


def _listing_of(workspace: Workspace) -> Path:
    return workspace.folder / "used-files.json"


def _write(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text)
