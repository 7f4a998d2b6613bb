"""Sparse ext4 images that Linux 4.0 mounts, in which root owns every file whoever made them."""

import re
import tarfile
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from patchwatt.base.errors import InfraError
from patchwatt.base.processes import find_program, output_of

FREE_BYTES = 1 << 30
FREE_INODES = 1 << 16
FIXED_TIME = 1_000_000_000

_BLOCK = 4096
_BLOCK_COUNT_AT = 1028
_JOURNAL_MB = 64
_FIRST_INODE = 11
_ROOT_INODE = 2
# Named in full, because the host's defaults include features that older kernels refuse to mount. Without uninit_bg,
# no kernel thread clears inode tables in the background.
_FEATURES = "has_journal,extent,flex_bg,dir_index,dir_nlink,filetype,sparse_super,large_file,extra_isize,ext_attr"
_ENVIRONMENT = {"LC_ALL": "C", "MKE2FS_CONFIG": "/dev/null", "E2FSPROGS_FAKE_TIME": str(FIXED_TIME)}
_PLAIN_NAME = re.compile(r"[\w+,=@-][\w.+,=@-]*", re.ASCII)


def is_whole(image: Path) -> bool:
    """A disk that was cut short would pass for a kernel that does not boot."""
    if not image.exists():
        return False
    with image.open("rb") as file:
        blocks = int.from_bytes(file.read(_BLOCK_COUNT_AT + 4)[_BLOCK_COUNT_AT:], "little")
    return 0 < blocks * _BLOCK <= image.stat().st_size


def make_ext4(image: Path, folder: Path, identity: str) -> None:
    """The same files and identity give the same bytes, with one version of e2fsprogs."""
    sizes = [entry.lstat().st_size for entry in folder.rglob("*")]
    inodes = len(sizes) + FREE_INODES
    with image.open("wb") as disk:
        disk.truncate(_room_for(sizes) + FREE_BYTES + (_JOURNAL_MB << 20) + inodes * 512)
    volume = uuid.UUID(identity[:32])
    layout = ("-b", str(_BLOCK), "-I", "256", "-N", str(inodes), "-m", "0", "-J", f"size={_JOURNAL_MB}")
    extended = f"hash_seed={volume},lazy_journal_init=1,root_owner=0:0,no_copy_xattrs"
    _run(
        "mke2fs", "-q", "-F", *layout, "-O", f"none,{_FEATURES}", "-U", str(volume), "-E", extended, "-d", folder, image
    )
    # A new file system hands out its inodes in order.
    total, free = re.findall(r"(?m)^(?:Inode count|Free inodes): +(\d+)", _run("dumpe2fs", "-h", image))
    fields = {"uid": "0", "gid": "0"} | dict.fromkeys(("atime", "mtime", "ctime"), f"@{FIXED_TIME}")
    numbers = (_ROOT_INODE, *range(_FIRST_INODE, int(total) - int(free) + 1))
    _edit(image, (f"sif <{number}> {field} {value}" for number in numbers for field, value in fields.items()))


def copy_with(image: Path, copy: Path, archive: Path, folder: str) -> None:
    """A copy of the image, as much larger as it takes to hold the archive's files in the empty `/usr/<folder>`."""
    output_of(["cp", "--reflink=auto", "--sparse=always", image, copy])
    with tempfile.TemporaryDirectory(dir=copy.parent) as scratch, tarfile.open(archive) as tar:
        names: list[PurePosixPath] = []
        sizes = []
        for member in tar:
            name = PurePosixPath(member.name)
            is_wanted = member.isfile() and name.is_relative_to(folder) and all(map(_PLAIN_NAME.fullmatch, name.parts))
            if is_wanted and (content := tar.extractfile(member)):
                sizes.append(Path(scratch, str(len(names))).write_bytes(content.read()))
                names.append(name)
        _run("resize2fs", "-f", copy, str((image.stat().st_size + _room_for(sizes)) // _BLOCK))
        folders = sorted({each for name in names for each in name.parents if each.parent.is_relative_to(folder)})
        commands = [f"mkdir /usr/{each}" for each in folders]
        for number, name in enumerate(names):
            commands += [f"cd /usr/{name.parent}", f"write {number} {name.name}"]
        _edit(copy, commands, Path(scratch))


def _room_for(sizes: list[int]) -> int:
    return (sum(size // _BLOCK + 2 for size in sizes) * 21 // 20) * _BLOCK


def _edit(image: Path, commands: Iterable[str], folder: Path | None = None) -> None:
    # debugfs exits 0 after a failed command. It echoes each one, and whatever else it prints is a complaint.
    merged = ["sh", "-c", 'exec "$0" -w -f - "$1" 2>&1', find_program("debugfs"), str(image.absolute())]
    printed = output_of(merged, stdin_text="\n".join([*commands, ""]), cwd=folder, env=_ENVIRONMENT)
    if complaint := re.search(r"^(?!debugfs|Allocated inode).+", printed, re.M):
        raise InfraError(f"debugfs could not write to {image}: {complaint[0]}")


def _run(*command: str | Path) -> str:
    return output_of(command, env=_ENVIRONMENT)
