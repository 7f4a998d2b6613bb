"""Which source files a build used, from the `.cmd` records that kbuild keeps beside each target."""

import hashlib
import os
import posixpath
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

# Targets that count only while something uses them. The rest (images, linker scripts, the vdso, host programs) are
# pulled in by rules or `.incbin`, which leave no record.
_INTERMEDIATE = re.compile(r"(?!scripts/).*/.*\.(o|a|ko|mod|c|S|h)")
# What link-vmlinux.sh links without a record.
_LINKED = re.compile(r"init/version-timestamp\.o|(arch/x86/)?lib/lib\.a")
_LINKED_BEFORE_6_1 = re.compile(
    r"([^/]+|arch/x86(/[^/]+)?)/built-in\.[oa]|arch/x86/kernel/(head\w*|ebda|platform-quirks)\.o"
)
# Tables that are generated without a record.
_UNRECORDED = {
    "arch/x86/lib/inat-tables.c": ("arch/x86/lib/x86-opcode-map.txt", "arch/x86/tools/gen-insn-attr-x86.awk"),
    "include/generated/timeconst.h": ("kernel/time/timeconst.bc",),
}
_SEPARATORS = str.maketrans("\"';<>@|()", " " * 9)


class Records:
    def __init__(self, tree: Path, objects: Path) -> None:
        self._tree, self._objects = tree, objects
        self._contents = _read_records(objects)
        self._modules = _modules_in(objects)
        self._source_of = cache(self._find_source)
        self._target_of = cache(self._find_target)

    def fingerprint(self) -> str:
        """Equal fingerprints give equal `used_files`, at a fraction of the cost."""
        digest = hashlib.sha256(" ".join(self._modules).encode())
        for content in self._contents.values():
            digest.update(content)
        return digest.hexdigest()

    def used_files(self) -> dict[str, list[str]]:
        """Records of objects that an earlier commit built, and this one does not, are left out."""
        users: dict[str, list[str]] = defaultdict(list)
        waiting = self._roots()
        reached = set(waiting)
        while waiting:
            target = waiting.pop()
            words = self._words_of(target)
            for source in set(map(self._source_of, words)):
                if source:
                    users[source].append(target)
            needed = set(filter(None, map(self._target_of, words))) - reached
            reached |= needed
            waiting += needed
        for table, sources in _UNRECORDED.items():
            for source in sources:
                if (self._objects / table).exists() and (self._tree / source).exists():
                    users[source].append(table)
        return {source: sorted(set(users[source])) for source in sorted(users)}

    def _roots(self) -> list[str]:
        if "vmlinux" not in self._contents:
            return list(self._contents)
        return [
            target
            for target in self._contents
            if not _INTERMEDIATE.fullmatch(target)
            or _LINKED.fullmatch(target)
            or ("vmlinux.a" not in self._contents and _LINKED_BEFORE_6_1.fullmatch(target))
        ] + [module for module in self._modules if module in self._contents]

    def _words_of(self, target: str) -> list[str]:
        command, _, dependencies = self._contents[target].decode(errors="replace").partition("\n")
        if dependencies and target.endswith(".o") and "-Wp,-M" in command:
            return dependencies.split()
        words = command.translate(_SEPARATORS).split()
        # Archives and modules list their members relative to their own folder.
        members = [f"{posixpath.dirname(target) or '.'}/{word}" for word in words if word.endswith((".o", ".a"))]
        return words + members + dependencies.split()

    def _find_source(self, word: str) -> str | None:
        if not word.startswith(("../", "/")):
            return None
        path = posixpath.normpath(posixpath.join(self._objects, word))
        is_source = path.startswith(f"{self._tree}/") and not path.startswith(f"{self._objects}/")
        return path.removeprefix(f"{self._tree}/") if is_source and Path(path).is_file() else None

    def _find_target(self, word: str) -> str | None:
        target = posixpath.normpath(word).removeprefix(f"{self._objects}/")
        return target if target in self._contents else None


def _read_records(objects: Path) -> dict[str, bytes]:
    records = {}
    for parent, folders, names in os.walk(objects):
        folder = Path(parent).relative_to(objects)
        if parent == str(objects) and "tools" in folders:
            folders.remove("tools")  # another build system, whose records are relative to other folders
        for name in names:
            if name.startswith(".") and name.endswith(".cmd"):
                records[str(folder / name[1:-4])] = Path(parent, name).read_bytes()
    return dict(sorted(records.items()))


def _modules_in(objects: Path) -> list[str]:
    """Releases have listed `kernel/fs/x.ko`, `fs/x.ko` and `fs/x.o`."""
    order = objects / "modules.order"
    names = [re.sub(r"\.o$", ".ko", name) for name in order.read_text().split()] if order.exists() else []
    return [name if (objects / name).exists() else name.removeprefix("kernel/") for name in names]
