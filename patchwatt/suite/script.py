"""Runs written down in advance, for a guest that does not hear from the host."""

from collections.abc import Iterator, Sequence

from patchwatt import protocol
from patchwatt.protocol import CLEAR, Stream
from patchwatt.suite.benchmark import Benchmark, Run
from patchwatt.suite.steps import steps_of, take_steps


def script_of(benchmark: Benchmark, amounts: Sequence[int]) -> bytes:
    """A rehearsal that fills the kernel's caches, and then a window for each amount of work."""
    runs = (steps_of(benchmark, work, has_window=has_window) for work, has_window in _rehearsed(amounts))
    return protocol.script(request for steps in runs for request in (*(step.request for step in steps), CLEAR))


def runs_from(stream: Stream, benchmark: Benchmark, amounts: Sequence[int]) -> Iterator[Run]:
    """One for each amount. The first that fails or is skipped is the last, even if it is the rehearsal."""
    for work, has_window in _rehearsed(amounts):
        run = take_steps(stream, benchmark, work, has_window=has_window)
        if run.problem or run.skipped:
            yield run
            return
        protocol.ask(stream, CLEAR)
        if has_window:
            yield run


def _rehearsed(amounts: Sequence[int]) -> list[tuple[int, bool]]:
    return [(amounts[0], False), *((work, True) for work in amounts)]
