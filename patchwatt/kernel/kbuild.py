"""Running make with the recipe's toolchain and nothing of the user's environment, and saying why it failed."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import InfraError, KernelError
from patchwatt.base.files import BUNDLE
from patchwatt.base.processes import child, find_program, output_of
from patchwatt.base.progress import Progress
from patchwatt.kernel import toolchains
from patchwatt.kernel.recipe import Recipe
from patchwatt.kernel.toolchains import BuildSettings, container_command, own_prefix, own_toolchain
from patchwatt.kernel.workspace import Workspace, build_root

MAX_LINES = 8
MAX_WIDTH = 240

_SETUP = "Run scripts/setup, which installs what is missing."
_MACHINE = (
    (r"No space left on device|Disk quota exceeded", "The disk is full. Free some space."),
    (
        r"Killed signal terminated program|internal compiler error: Killed|terminated with signal (9|15)\b"
        r"|^Killed$|\] (Killed|Terminated|Interrupt|Hangup|Error (137|143))$"
        r"|virtual memory exhausted|: out of memory allocating|: Cannot allocate memory|: memory exhausted",
        "The compiler was killed, most likely for lack of memory. Lower the setting build_jobs.",
    ),
    (r": (Input/output error|Read-only file system|Too many open files)$", "The disk or the system failed."),
    (
        r"(?:sh: (?:line )?\d+|^sh|^make(?:\[\d+\])?): [\w+-]+: (?:command not found|not found|No such file)"
        r"|^env: .*No such file|cannot execute 'cc1",
        f"A build tool is missing. {_SETUP}",
    ),
    (
        r"fatal error: (gelf|libelf|openssl/\w+|zlib|sys/types)\.h: No such file|cannot find -l(elf|crypto|z)\b"
        r"|please install libelf",
        f"A library that the kernel's tools need is missing. {_SETUP}",
    ),
    (r"^ccache: error|^docker: |Cannot connect to the Docker daemon", "The build could not start its tools."),
)
_SOURCE_ERROR = r"^\S+:\d+(:\d+)?: (fatal error|error|Error|syntax error|internal compiler error)\b"
# Specific patterns first: the last lines of a parallel make rarely hold the cause.
_KERNEL = (
    _SOURCE_ERROR,
    r"undefined reference to|multiple definition of|relocation truncated|undefined symbol|ld: .*(assert|error)",
    r"^(ERROR|FATAL): |Unsupported relocation type|(error: objtool|objtool: error)|Inconsistent kallsyms",
    r"No rule to make target|recursive dependency detected|^\S+:\d+: (can't open file|\*\*\* )",
    r"(?i)\berror: ",
    r"objtool: ",
    r"\*\*\* ",
)
# What leftovers of other commits, or a power cut, can cause in a warm folder.
_LEFTOVERS = re.compile(
    r"No rule to make target|file format not recognized|file truncated|file not recognized|malformed archive"
    r"|\.cmd:\d+: \*\*\*|input file '.*' is empty",
    re.IGNORECASE,
)
_COMPILED = re.compile(r"  (?:CC|AS) +(?:\[M\] +)?[^/\s]\S*(?<!\.mod)\.o$")


def failure_of(log: str, status: int) -> KernelError | InfraError:
    # gcc quotes source lines, and those may hold any words.
    lines = [line.rstrip() for line in log.splitlines() if not re.match(r"\s*\d* \| ", line)]
    for pattern, advice in _MACHINE:
        if quoted := _quote([line for line in lines if ": #error " not in line], pattern):
            return InfraError(f"{advice}\n{quoted}")
    if status != 2:  # make's own status for a failed rule
        return InfraError(f"make was stopped or could not start (status {status}).\n{_quote(lines[-3:], '.')}")
    quoted = next(filter(None, (_quote(lines, pattern) for pattern in _KERNEL)), _quote(lines[-MAX_LINES:], "."))
    return KernelError(Outcome.DID_NOT_COMPILE, f"The kernel did not compile.\n{quoted}", log)


def may_come_from_leftovers(error: KernelError) -> bool:
    return bool(_LEFTOVERS.search(error.log or ""))


def _quote(lines: list[str], pattern: str) -> str:
    search = re.compile(pattern).search
    found = list(dict.fromkeys(re.sub(r"^(\.\./|\./)+", "", line)[:MAX_WIDTH] for line in lines if search(line)))
    rest = [f"... and {len(found) - MAX_LINES} more"] if len(found) > MAX_LINES else []
    return "\n".join(found[:MAX_LINES] + rest)


class Kbuild:
    def __init__(self, settings: BuildSettings, workspace: Workspace, recipe: Recipe, progress: Progress) -> None:
        self.workspace, self.recipe, self.progress = workspace, recipe, progress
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
            *(flag for quirk in recipe.quirks for flag in quirk.flags),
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


def _prefix_of(settings: BuildSettings, recipe: Recipe, progress: Progress) -> str:
    if recipe.toolchain.packages:
        return toolchains.installed_prefix(
            build_root(settings.home) / "toolchains", recipe.toolchain.packages, progress
        )
    if (found := own_toolchain(settings)) != recipe.toolchain:
        raise InfraError(
            f"This kernel was planned for {recipe.toolchain.name}, but this builder has {found.name}. "
            "Give all builders the same toolchain, or ask for the comparison again."
        )
    return own_prefix(settings)


def _ccache_environment(settings: BuildSettings, recipe: Recipe) -> dict[str, str]:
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
