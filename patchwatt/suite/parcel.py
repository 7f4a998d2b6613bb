"""A workload with all the files that it names, as one archive that any machine can unpack anywhere."""

import io
import json
import shutil
import tarfile
from pathlib import Path, PurePosixPath

from patchwatt.suite.benchmark import Benchmark
from patchwatt.text import keyword
from patchwatt.toml_file import read_toml

DECLARATION = "workload.toml"


def pack(file: Path, workload: Benchmark, target: Path) -> None:
    """`workload` is what `file` declares."""
    contents = {f"files/{name}": path for name, path in workload.files}
    programs = [f"programs/{number}/{source.name}" for number, source in enumerate(workload.programs)]
    for name, source in zip(programs, workload.programs, strict=True):
        contents |= {
            str(PurePosixPath(name).with_name(each.name)): each for each in (source, *source.parent.glob("*.h"))
        }
    table = {keyword(key): value for key, value in read_toml(file, "workload").items()} | {
        "name": workload.name,
        "files": sorted({f"files/{name.partition('/')[0]}" for name, _ in workload.files}),
        "programs": programs,
    }
    declaration = "".join(f"{_as_toml(key)} = {_as_toml(value)}\n" for key, value in table.items()).encode()
    with tarfile.open(target, "w", dereference=True) as tar:
        header = tarfile.TarInfo(DECLARATION)
        header.size = len(declaration)
        tar.addfile(header, io.BytesIO(declaration))
        for name, path in contents.items():
            tar.add(path, name)


def unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive, "r:") as tar:
        for member in tar:
            name = PurePosixPath(member.name)
            if (
                not member.isfile()
                or name.is_absolute()
                or ".." in name.parts
                or not (content := tar.extractfile(member))
            ):
                raise tarfile.ReadError(f"{member.name!r} does not belong in a workload")
            (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            file.chmod(0o755 if member.mode & 0o100 else 0o644)


def _as_toml(value: object) -> str:
    """JSON is TOML too, but for two signs that the reader would refuse or replace."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f").replace("\xa0", r"\u00a0")
