"""A build's modules, as a tar that is the same wherever it was made."""

import shutil
import tarfile
from pathlib import Path

from patchwatt.errors import InfraError
from patchwatt.kernel.kbuild import Kbuild
from patchwatt.processes import find_program


def find_depmod(kbuild: Kbuild) -> str:
    return "depmod" if kbuild.container else find_program("depmod")


def pack_modules(kbuild: Kbuild, archive: Path) -> None:
    root = kbuild.workspace.folder / "modules"
    shutil.rmtree(root, ignore_errors=True)
    kbuild.make("modules_install", f"INSTALL_MOD_PATH={root}", f"DEPMOD={find_depmod(kbuild)}")
    if not any(root.glob("lib/modules/*/modules.dep")):
        raise InfraError("depmod did not index the modules. Install kmod where the kernel is built.")
    with tarfile.open(archive, "w") as tar:
        # The only links are `build` and `source`, which lead back into the work folder.
        for path in sorted(path for path in root.rglob("*") if not path.is_symlink()):
            tar.add(path, path.relative_to(root), recursive=False, filter=_without_origin)
    shutil.rmtree(root)


def _without_origin(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.isdir() else 0o644
    return entry
