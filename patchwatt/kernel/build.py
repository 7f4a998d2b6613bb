"""Building a kernel, incrementally and repeatably."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

from patchwatt.artifacts import Artifacts
from patchwatt.errors import InfraError, KernelError
from patchwatt.files import atomically
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.config import Options
from patchwatt.kernel.configure import configure
from patchwatt.kernel.dependencies import Records
from patchwatt.kernel.diagnostics import may_come_from_leftovers
from patchwatt.kernel.kbuild import Kbuild
from patchwatt.kernel.modules import find_depmod, pack_modules
from patchwatt.kernel.recipe import Recipe
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.requirements import config_warnings
from patchwatt.kernel.resume import resumable
from patchwatt.kernel.workspace import Workspace, discard, open_workspace, remove_work_folder, work_folders
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings

__all__ = ["build_kernel", "remove_work_folder", "work_folders"]

# For the progress of a first build only. The small config has about 620 options and 1,070 objects.
OBJECTS_PER_OPTION = 1.75


def build_kernel(
    settings: Settings,
    artifacts: Artifacts,
    repository: Repository,
    commit: str,
    recipe: Recipe,
    progress: Progress = silent,
) -> Kernel:
    """Raises KernelError if the source is to blame, and InfraError if the machine is."""
    try:
        with open_workspace(settings, recipe, progress) as workspace:
            kbuild = Kbuild(settings, workspace, recipe, progress)
            progress("checking out the source")
            workspace.check_out(repository, commit, recipe)
            was_warm = any(workspace.objects.iterdir())
            try:
                options = _compile(kbuild, repository, recipe, progress)
            except KernelError as error:
                if not (was_warm and may_come_from_leftovers(error)):
                    raise
                discard(workspace.objects)
                workspace.objects.mkdir()
                options = _compile(kbuild, repository, recipe, progress)
            progress("storing the kernel")
            return _store(kbuild, artifacts, recipe, options)
    except OSError as error:
        raise InfraError(f"The build could not use its files: {error}") from error


def _compile(kbuild: Kbuild, repository: Repository, recipe: Recipe, progress: Progress) -> Options:
    with resumable(kbuild.workspace):
        options = configure(kbuild, repository, recipe, progress)
        if _has_modules(options):
            find_depmod(kbuild)  # better to miss it now than after the build
        done, expected = 0, _expected_objects(kbuild.workspace, repository, recipe, options)

        def count_object() -> None:
            nonlocal done
            done += 1
            progress("compiling", done, max(expected, done + 1))

        progress("compiling", 0, expected)
        kbuild.make("bzImage", *(["modules"] if options.get("MODULES") == "y" else []), on_object=count_object)
        progress("compiling", max(done, 1), max(done, 1))
    return options


def _expected_objects(workspace: Workspace, repository: Repository, recipe: Recipe, options: Options) -> int:
    """The users of the files that changed since the last build here, or else a guess from the config."""
    if (workspace.objects / "vmlinux").exists():
        with suppress(FileNotFoundError, InfraError):  # no build has finished, or its tree is another repository's
            last_tree = (workspace.folder / "last-tree").read_text()
            changed = repository.git("diff-tree", "-r", "-z", "--name-only", last_tree, recipe.tree).split("\0")
            users = json.loads((workspace.folder / "used-files.json").read_bytes())
            return len({user for path in changed for user in users.get(path, ()) if user.endswith(".o")}) + 1
    values = Counter(options.values())
    compiled = sum(1 for _ in workspace.objects.rglob("*.o"))
    return max(round(OBJECTS_PER_OPTION * (values["y"] + 2 * values["m"])) - compiled, 1)


def _store(kbuild: Kbuild, artifacts: Artifacts, recipe: Recipe, options: Options) -> Kernel:
    workspace = kbuild.workspace
    scratch = workspace.folder / "artifact"
    symbols = workspace.objects / "vmlinux"
    if options.get("X86_NEED_RELOCS") == "y":
        # Only the image needs them. They double the file, and pyelftools would apply them a second time.
        kbuild.objcopy("--remove-section=.rela.*", str(symbols), str(scratch))
        symbols = scratch
    symbols_hash, modules_hash = artifacts.add_file(symbols), None
    if _has_modules(options):
        pack_modules(kbuild, scratch)
        modules_hash = artifacts.add_file(scratch)
    scratch.unlink(missing_ok=True)
    used_files = _write_used_files(workspace)
    _write(workspace.folder / "last-tree", recipe.tree)
    return Kernel(
        id=recipe.id,
        image=artifacts.add_file(workspace.objects / "arch/x86/boot/bzImage"),
        symbols=symbols_hash,
        used_files=artifacts.add_file(used_files),
        config=artifacts.add_file(workspace.objects / ".config"),
        warnings=config_warnings(recipe.config, options),
        modules=modules_hash,
    )


def _write_used_files(workspace: Workspace) -> Path:
    """Most commits change no `#include`, and then the last build's answer stands."""
    listing, stamp = workspace.folder / "used-files.json", workspace.folder / "used-files.stamp"
    records = Records(workspace.tree, workspace.objects)
    fingerprint = records.fingerprint()
    if not (stamp.exists() and stamp.read_text() == fingerprint):
        stamp.unlink(missing_ok=True)
        _write(listing, json.dumps(records.used_files(), separators=(",", ":")))
        _write(stamp, fingerprint)
    return listing


def _has_modules(options: Options) -> bool:
    return options.get("MODULES") == "y" and "m" in options.values()


def _write(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text)
