"""A comparison's diff, with how often each benchmark executed each changed line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from patchwatt.base.errors import InfraError
from patchwatt.base.settings import Settings
from patchwatt.estimate.results import Hits
from patchwatt.pipeline.cache.diffs import diff_of, files_shown
from patchwatt.pipeline.results.evidence import Compared
from patchwatt.ui.web.pages import Facts

MOST_LINES = 600
MOST_BENCHMARKS = 4
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@ ?(.*)")

ByLine = dict[tuple[str, str, int], dict[str, int]]
"""By path, side and line, then by benchmark."""


@dataclass(frozen=True)
class Line:
    kind: str
    text: str
    pre: int | None = None
    post: int | None = None
    hits: dict[str, int] = field(default_factory=dict)


def annotated_diff(settings: Settings, pair: Compared, benchmarks: list[Hits]) -> Facts:
    busiest = sorted((row for row in benchmarks if row.lines), key=lambda row: -(row.hits or 0))[:MOST_BENCHMARKS]
    hits: ByLine = {}
    for row in busiest:
        for line in row.lines:
            hits.setdefault((line.path, line.side, line.line), {})[row.name] = line.hits
    paths = files_shown(pair.files, ((path, max(counts.values())) for (path, _, _), counts in hits.items()))
    patch = failure = None
    try:
        patch = diff_of(settings, str(pair.repository), str(pair.pre_commit), str(pair.post_commit), paths)
    except InfraError as error:  # The verdicts are worth showing without it.
        failure = str(error)
    lines = list(islice(_bare(hits) if patch is None else _lines(patch, hits), MOST_LINES + 1))
    return {
        "benchmarks": [row.name for row in busiest],
        "lines": lines[:MOST_LINES],
        "has_text": patch is not None,
        "failure": failure,
        "is_cut": len(lines) > MOST_LINES or len(paths) < len(pair.files),
    }


def _lines(patch: str, hits: ByLine) -> Iterator[Line]:
    path, pre, post, in_hunk = "", 0, 0, False
    for text in patch.split("\n"):
        if text.startswith("diff --git "):
            twice = text.removeprefix("diff --git ")
            path, in_hunk = twice[: len(twice) // 2], False
            yield Line("file", path)
        elif hunk := _HUNK.match(text):
            pre, post, in_hunk = int(hunk[1]), int(hunk[2]), True
            yield Line("hunk", hunk[3])
        elif in_hunk and text.startswith("-"):
            yield Line("removed", text[1:], pre=pre, hits=hits.get((path, "pre", pre), {}))
            pre += 1
        elif in_hunk and text.startswith("+"):
            yield Line("added", text[1:], post=post, hits=hits.get((path, "post", post), {}))
            post += 1
        elif in_hunk and text.startswith(" "):
            yield Line("context", text[1:], pre=pre, post=post)
            pre, post = pre + 1, post + 1


def _bare(hits: ByLine) -> Iterator[Line]:
    for path in sorted({path for path, _, _ in hits}):
        yield Line("file", path)
        for _, side, number in sorted((key for key in hits if key[0] == path), key=lambda key: key[2]):
            yield Line("removed" if side == "pre" else "added", "", hits=hits[path, side, number], **{side: number})
