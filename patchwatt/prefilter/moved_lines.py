"""Where a change moves the lines that it leaves alone."""

from collections.abc import Iterable

from patchwatt.kernel.change import Hunk


def moved_line(hunks: Iterable[Hunk], line: int) -> int | None:
    """The number that a line has after the change, or None if the change replaces or deletes it."""
    shift = 0
    for hunk in hunks:
        first = hunk.pre_start if hunk.pre_count else hunk.pre_start + 1  # An insertion names the line before it.
        if line < first:
            break
        if line < first + hunk.pre_count:
            return None
        shift += hunk.post_count - hunk.pre_count
    return line + shift
