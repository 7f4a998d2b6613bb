"""The text of a comparison's change, also on a machine that has no mirror."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from patchwatt.base.errors import PatchwattError
from patchwatt.base.settings import Settings
from patchwatt.base.store import is_shared, open_store
from patchwatt.kernel.repository import Repository
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database.comparisons import Comparison

MOST_FILES = 20
MOST_LINES_STORED = 5000


def files_shown(files: Sequence[str], executed: Iterable[tuple[str, int]]) -> list[str]:
    """Those with the busiest lines first: of a whole release, only the beginning is shown."""
    peaks = dict(sorted(executed, key=lambda line: line[1]))
    return sorted(files, key=lambda path: -peaks.get(path, 0))[:MOST_FILES]


def share_diff(context: Context, comparison: Comparison, executed: Iterable[tuple[str, int]] = ()) -> None:
    if is_shared(context.settings) and comparison.files and comparison.sources:
        (pre, post), paths = comparison.sources, files_shown(comparison.files, executed)
        lines = _diff_in(context.repository(pre.repository), pre.commit, post.commit, paths).split("\n")
        text = "\n".join(lines[:MOST_LINES_STORED])
        context.artifacts.store.put_bytes(_name_of(pre.commit, post.commit), text.encode())


def diff_of(settings: Settings, source: str, pre: str, post: str, paths: Sequence[str]) -> str | None:
    """Never starts a clone or a fetch. The store's copy may be of other paths, if the change has very many."""
    with suppress(PatchwattError):
        if repository := Repository.if_mirrored(settings.home, source):
            return _diff_in(repository, pre, post, paths)
    stored = open_store(settings).get_bytes(_name_of(pre, post))
    return None if stored is None else stored.decode(errors="replace")


def _diff_in(repository: Repository, pre: str, post: str, paths: Sequence[str]) -> str:
    options = ("-r", "--patch", "--no-renames", "--no-prefix", "--end-of-options")
    patch = repository.git("-c", "core.quotePath=false", "diff-tree", *options, pre, post, "--", *paths)
    places = {f"diff --git {path} {path}": place for place, path in enumerate(paths)}
    files = re.split(r"\n(?=diff --git )", patch)
    return "\n".join(sorted(files, key=lambda text: places.get(text.partition("\n")[0], len(paths))))


def _name_of(pre: str, post: str) -> str:
    return f"diffs/{pre}-{post}"
