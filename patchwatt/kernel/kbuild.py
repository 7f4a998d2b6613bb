"""Running make in a work folder, with the recipe's toolchain and nothing of the user's environment."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.kernel import conda
from patchwatt.kernel.diagnostics import failure_of
from patchwatt.kernel.recipe import Recipe
from patchwatt.kernel.toolchains import container_command, own_prefix, own_toolchain
from patchwatt.kernel.workspace import Workspace, build_root
from patchwatt.processes import child, find_program, output_of
from patchwatt.progress import Progress
from patchwatt.settings import Settings

_COMPILED = re.compile(r"  (?:CC|AS) +(?:\[M\] +)?[^/\s]\S*(?<!\.mod)\.o$")


class Kbuild:
    def __init__(self, settings: Settings, workspace: Workspace, recipe: Recipe, progress: Progress) -> None:
        self.workspace = workspace
        self.container = container_command(settings, workspace.folder)
        self._jobs = settings.build_jobs
        self._environment = {"LC_ALL": "C", "TZ": "UTC"}
        self._prefix = _prefix_of(settings, recipe, progress)
        maps = {f"{workspace.tree}/": "", "../": "", str(workspace.objects): "."}
        if not self.container:
            self._environment["PATH"] = os.environ.get("PATH", os.defpath)
            folder, _, self._prefix = self._prefix.rpartition("/")
            if folder:
                self._environment["PATH"] = f"{folder}:{self._environment['PATH']}"
            if recipe.toolchain.packages:
                maps[str(Path(folder).parent)] = "/toolchain"
        self._variables = [
            f"O={workspace.objects}",
            f"CROSS_COMPILE={self._prefix}",
            # Unlike KCFLAGS, these also reach the vdso, the boot stub and assembly.
            "KCPPFLAGS=" + " ".join(f"-fdebug-prefix-map={old}={new}" for old, new in maps.items()),
            *recipe.flags,
            *(flag for cure in recipe.cures for flag in cure.flags),
        ]
        if not self.container and shutil.which("ccache"):
            script = shutil.copyfile(BUNDLE / "workers/builder/cached-cc", workspace.folder / "cached-cc")
            self._variables.append(f"CC=sh {script} {self._prefix}gcc")
            self._environment |= _ccache_environment(settings, recipe)

    def make(self, *targets: str, on_object: Callable[[], None] = lambda: None) -> None:
        """Raises KernelError or InfraError, by what the log says."""
        make = "make" if self.container else find_program("make")
        command = self._inside(make, "-C", str(self.workspace.tree), f"-j{self._jobs}", *self._variables, *targets)
        locked = ["flock", "--no-fork", str(self.workspace.make_lock), *command]
        lines = []
        with child(locked, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace") as process:
            for line in process.stdout or ():
                lines.append(line)
                if _COMPILED.match(line):
                    on_object()
            status = process.wait()
        if status:
            raise failure_of("".join(lines).replace(f"{self.workspace.tree}/", ""), status)

    def objcopy(self, *arguments: str) -> None:
        output_of(self._inside(f"{self._prefix}objcopy", *arguments))

    def _inside(self, *command: str) -> list[str]:
        clean = [*self.container, "env"] if self.container else ["env", "-i"]
        return [*clean, *(f"{name}={value}" for name, value in self._environment.items()), *command]


def _prefix_of(settings: Settings, recipe: Recipe, progress: Progress) -> str:
    if recipe.toolchain.packages:
        return conda.installed_prefix(build_root(settings) / "toolchains", recipe.toolchain.packages, progress)
    if (found := own_toolchain(settings)) != recipe.toolchain:
        raise InfraError(
            f"This kernel was planned for {recipe.toolchain.name}, but this builder has {found.name}. "
            "Give all builders the same toolchain, or ask for the comparison again."
        )
    return own_prefix(settings)


def _ccache_environment(settings: Settings, recipe: Recipe) -> dict[str, str]:
    return {
        "CCACHE_DIR": str(Path(os.environ.get("CCACHE_DIR") or settings.home / "ccache").absolute()),
        "CCACHE_COMPILERCHECK": f"string:{recipe.toolchain.name}",
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_DEPEND": "1",  # otherwise a miss runs the preprocessor twice
        "CCACHE_BASEDIR": "",  # a base folder would defeat the prefix maps
        "CCACHE_NOHARDLINK": "1",  # objtool rewrites objects in place
        # Files fresh from a checkout are safe to cache: the folder is locked.
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
    }
