"""Building a kernel, incrementally and repeatably."""

from collections import Counter

from patchwatt.artifacts import Artifacts
from patchwatt.errors import InfraError, KernelError
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.config import Options, parse_options
from patchwatt.kernel.configure import config_file_in, configure
from patchwatt.kernel.diagnostics import may_come_from_leftovers
from patchwatt.kernel.increment import begin_increment, finish_increment
from patchwatt.kernel.kbuild import Kbuild
from patchwatt.kernel.modules import find_depmod, pack_modules
from patchwatt.kernel.recipe import Recipe
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.requirements import config_warnings
from patchwatt.kernel.resume import resumable
from patchwatt.kernel.workspace import Workspace, discard, open_workspace, work_folder_of
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings

# For progress only. The small config has about 620 options and 1,025 objects.
OBJECTS_PER_OPTION = 1.7
OBJECTS_PER_LINK = 5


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


def configured_options(
    settings: Settings, repository: Repository, commit: str, recipe: Recipe, progress: Progress = silent
) -> Options:
    """Those that a build would end up with. This takes seconds."""
    if (known := config_file_in(work_folder_of(settings, recipe), repository, recipe)).exists():
        return parse_options(known.read_text())
    with open_workspace(settings, recipe, progress) as workspace:
        progress("checking out the source")
        workspace.check_out(repository, commit, recipe)
        with resumable(workspace):
            return configure(Kbuild(settings, workspace, recipe, progress), repository, recipe, progress)


def _compile(kbuild: Kbuild, repository: Repository, recipe: Recipe, progress: Progress) -> Options:
    increment = begin_increment(kbuild.workspace, repository, recipe)
    with resumable(kbuild.workspace):
        options = configure(kbuild, repository, recipe, progress)
        if _has_modules(options):
            find_depmod(kbuild)  # better to miss it now than after the build
        goals = ["bzImage", "modules"] if options.get("MODULES") == "y" else ["bzImage"]
        expected = len(increment.targets) + OBJECTS_PER_LINK if increment else _guess_objects(kbuild.workspace, options)
        done = 0

        def count_object() -> None:
            nonlocal done
            done += 1
            progress("compiling", done, max(expected, done + 1))

        progress("compiling", 0, expected)
        if increment and increment.allows_shortcut:
            kbuild.make(*increment.shortcut(), *goals, on_object=count_object)
        if not (increment and increment.allows_shortcut and increment.is_built()):
            kbuild.make(*goals, on_object=count_object)
        progress("compiling", max(done, 1), max(done, 1))
    return options


def _guess_objects(workspace: Workspace, options: Options) -> int:
    values = Counter(options.values())
    compiled = sum(1 for _ in workspace.objects.rglob("*.o"))
    return max(round(OBJECTS_PER_OPTION * (values["y"] + 2 * values["m"])) - compiled, OBJECTS_PER_LINK)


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
    return Kernel(
        id=recipe.id,
        image=artifacts.add_file(workspace.objects / "arch/x86/boot/bzImage"),
        symbols=symbols_hash,
        used_files=artifacts.add_file(finish_increment(workspace, recipe)),
        config=artifacts.add_file(workspace.objects / ".config"),
        warnings=config_warnings(recipe.config, options),
        modules=modules_hash,
    )


def _has_modules(options: Options) -> bool:
    return options.get("MODULES") == "y" and "m" in options.values()
