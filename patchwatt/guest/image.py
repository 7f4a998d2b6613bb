"""The guest's root file system: the agent, and this machine's stress-ng with its libraries. Made without root."""

import platform
import re
import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.files import atomically
from patchwatt.guest.protocol import END_MARK, START_MARK
from patchwatt.hashing import hash_of, hash_of_file
from patchwatt.locks import file_lock
from patchwatt.processes import find_program, output_of
from patchwatt.settings import Settings

AGENT_SOURCE = BUNDLE / "workers/guest/agent.c"

_AGENT_FLAGS = (
    *("-O2", "-Wall", "-Wextra", "-static", "-no-pie", "-s"),
    f"-DEND_MARK_OFFSET={END_MARK - START_MARK}",
    f"-Wl,--section-start=.marks={START_MARK:#x}",
)
# Named in full, because the host's defaults include features that older kernels refuse to mount.
_FORMAT_OPTIONS = ("-t", "ext4", "-b", "4096", "-I", "256", "-N", "1024", "-O", "none,extent,filetype,sparse_super")
MOUNT_POINTS = ("dev", "proc", "sys", "tmp")
_STRESS_NG = "usr/bin/stress-ng"
_SPARE_BYTES = 8 << 20
_FILES_THAT_FIT = 512
"""In the spare bytes and the usual inodes. A distribution has thousands of modules."""
_BYTES_PER_FILE = 8192


@dataclass(frozen=True)
class GuestImage:
    path: Path
    id: str
    """The hash of everything that went in."""
    tools: dict[str, str]


def guest_image(settings: Settings) -> GuestImage:
    if platform.machine() != "x86_64":
        raise InfraError(f"The guest is made of this machine's programs, so it needs x86_64, not {platform.machine()}.")
    files = host_files()
    contents = {name: hash_of_file(source) for name, source in files.items()}
    compiler = output_of(["gcc", "--version"]).splitlines()[0]
    identity = hash_of(contents, hash_of_file(AGENT_SOURCE), compiler, _AGENT_FLAGS, _FORMAT_OPTIONS, MOUNT_POINTS)
    path = settings.home / "guest" / f"{identity}.ext4"
    with file_lock(path.with_name("image.lock")):
        if not path.exists():
            try:
                make_image(path, files, identity)
            except OSError as error:
                raise InfraError(f"Cannot make the guest image in {path.parent}: {error}") from error
    return GuestImage(path, identity, {"stress-ng": _version_of(files[_STRESS_NG])})


def host_files() -> dict[str, Path]:
    """What the guest takes from this machine, by its path in the guest."""
    stress_ng = Path(find_program("stress-ng"))
    return {_STRESS_NG: stress_ng, **libraries_of(stress_ng)}


def compile_agent(target: Path) -> None:
    output_of(["gcc", *_AGENT_FLAGS, "-o", target, AGENT_SOURCE])


def libraries_of(program: Path) -> dict[str, Path]:
    """By path in the guest. The loader keeps its own; the rest go where the agent's LD_LIBRARY_PATH points."""
    try:
        listing = output_of(["ldd", program], env={"LC_ALL": "C", "PATH": "/usr/bin:/bin"})
    except InfraError as error:
        if "not a dynamic executable" in str(error):
            return {}
        raise
    if missing := re.findall(r"(\S+) => not found", listing):
        raise InfraError(f"{program} needs {', '.join(missing)}, which this machine lacks. Reinstall it.")
    found = re.findall(r"^\s*(?:(\S+) => )?(/.*) \(0x", listing, re.MULTILINE)
    return {str(Path("/lib", name or path).relative_to("/")): Path(path) for name, path in found}


def _version_of(program: Path) -> str:
    banner = output_of([program, "--version"])
    version = re.search(r"version (\S+)", banner)
    return version[1] if version else banner.strip()


def make_image(target: Path, files: dict[str, Path], identity: str) -> None:
    with atomically(target) as image, tempfile.TemporaryDirectory(dir=image.parent) as scratch:
        root = Path(scratch)
        for folder in (*MOUNT_POINTS, "sbin"):
            (root / folder).mkdir()
        compile_agent(root / "sbin/init")
        for name, source in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, root / name)
        for entry in root.rglob("*"):
            entry.chmod(0o755)
        sizes = [entry.stat().st_size for entry in root.rglob("*")]
        extra_files = max(0, len(sizes) - _FILES_THAT_FIT)
        with image.open("wb") as disk:
            disk.truncate(sum(sizes) * 11 // 10 + _SPARE_BYTES + extra_files * _BYTES_PER_FILE)
        volume = str(uuid.UUID(identity[:32]))
        inodes = ("-N", str(2 * len(sizes))) if extra_files else ()
        output_of(["mke2fs", "-q", "-F", *_FORMAT_OPTIONS, *inodes, "-U", volume, "-d", root, image])
