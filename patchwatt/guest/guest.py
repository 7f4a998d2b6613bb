"""A booted kernel whose agent runs commands, in QEMU or on a real machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from patchwatt.errors import KernelError
from patchwatt.guest import console, protocol
from patchwatt.guest.benchmarks import Benchmark, Run
from patchwatt.guest.link import GuestLost, Link
from patchwatt.guest.protocol import Hook, ProtocolError, Ready, Result, do_nothing
from patchwatt.outcomes import Outcome


@dataclass(frozen=True)
class Guest:
    link: Link
    ready: Ready

    def run(self, benchmark: Benchmark, work: int, on_start: Hook = do_nothing, on_end: Hook = do_nothing) -> Run:
        """The hooks run on the host at the window's edges, while the guest waits."""
        return benchmark.verify(self.execute(benchmark.command(work), f"in {benchmark.name}", on_start, on_end), work)

    def execute(self, argv: Sequence[str], when: str, on_start: Hook = do_nothing, on_end: Hook = do_nothing) -> Result:
        """`when` completes "The kernel panicked ..."."""
        with failing_as(Outcome.CRASHED, when, self.link):
            return protocol.run_command(self.link, argv, on_start, on_end)


@contextmanager
def failing_as(outcome: Outcome, when: str, link: Link) -> Iterator[None]:
    try:
        yield
    except (GuestLost, ProtocolError) as error:
        what = f"{error} {when}" if isinstance(error, GuestLost) else f"garbled the serial line {when}: {error}"
        raise KernelError(outcome, console.explain(f"The kernel {what}.", link.console), link.console) from None
