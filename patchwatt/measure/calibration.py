"""How much work fills a run of the wanted length."""

from collections.abc import Callable

_ENOUGH_SHARE = 1 / 8
"""Of the target: a trial of this length is extrapolated."""
_GROWTH = (2, 16)


def work_for(target_seconds: float, start: int, limit: int, seconds_of: Callable[[int], float | None]) -> int | None:
    """`seconds_of` runs so much work, and gives None if that failed. The result has two significant digits."""
    work = min(start, limit)
    if seconds_of(work) is None or (start_up := seconds_of(1)) is None:
        return None
    while (seconds := seconds_of(work)) is not None:
        # Where starting takes most of a trial, the difference is mostly noise.
        working = max(seconds - start_up, seconds / 10)
        if work == limit or working >= target_seconds * _ENOUGH_SHARE:
            wanted = work * max(target_seconds - start_up, target_seconds / 2) / working
            return max(1, min(limit, int(float(f"{wanted:.2g}"))))
        growth = 1.5 * target_seconds * _ENOUGH_SHARE / working
        work = min(limit, int(work * min(max(growth, _GROWTH[0]), _GROWTH[1])))
    return None
