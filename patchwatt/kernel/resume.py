"""Making a work folder trustworthy again after a build that did not finish.

A killed make leaves files that are half written, or compiled and not yet passed through objtool. They are newer
than their sources, so the next make would link them.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patchwatt.kernel.workspace import Workspace

# Stamps and headers that kbuild renames into place. To lose a stamp would hide a changed option from make.
_NEVER_PARTIAL = re.compile(r"include/(config|generated)/")
# Finished before the first kernel object is compiled, and every object depends on them.
_PREPARATION = re.compile(r"(tools|scripts|arch/x86/(tools|purgatory|include))/")


@contextmanager
def resumable(workspace: Workspace) -> Iterator[None]:
    mark = workspace.folder / "unfinished"
    if mark.exists():
        remove_doubtful_files(workspace.objects, mark.stat().st_mtime_ns)
    mark.touch()
    yield
    mark.unlink()


def remove_doubtful_files(objects: Path, since_ns: int) -> None:
    written = {
        str(path.relative_to(objects)): path
        for parent, _, names in os.walk(objects)
        for path in (Path(parent, name) for name in names)
        if not path.is_symlink() and path.stat().st_mtime_ns >= since_ns
    }
    finished = {name for name, path in written.items() if _is_finished(path)}
    is_prepared = any(name.endswith(".o") and not _PREPARATION.match(name) for name in finished)
    for name, path in written.items():
        if name.endswith(".cmd"):
            if not _is_whole_record(path):
                path.unlink()
                path.with_name(path.name[1:-4]).unlink(missing_ok=True)
            continue
        was_prepared = is_prepared and _PREPARATION.match(name) and not _record_of(path).exists()
        if not (name in finished or was_prepared or _NEVER_PARTIAL.match(name)):
            path.unlink(missing_ok=True)


def _record_of(target: Path) -> Path:
    """kbuild writes it after the last step that makes the target."""
    return target.with_name(f".{target.name}.cmd")


def _is_finished(target: Path) -> bool:
    record = _record_of(target)
    return record.exists() and record.stat().st_mtime_ns >= target.stat().st_mtime_ns and _is_whole_record(record)


def _is_whole_record(record: Path) -> bool:
    content = record.read_bytes()
    is_one_line = content.count(b"\n") == 1 and content.endswith(b"\n") and b"-Wp,-M" not in content
    return is_one_line or bool(re.search(rb"\n\$\(deps_[^\n]*\):\n", content[-4096:]))
