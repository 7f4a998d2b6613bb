"""A booted kernel whose agent runs commands, in QEMU or on a real machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from patchwatt.base.errors import KernelError
from patchwatt.base.outcomes import Outcome
from patchwatt.guest import protocol
from patchwatt.guest.link import GuestLost, Link, explain
from patchwatt.guest.mitigations.judgement import Evidence
from patchwatt.guest.protocol import CLEAR, Hook, ProtocolError, Ready, Reply, do_nothing
from patchwatt.guest.suite.benchmark import Benchmark, Run
from patchwatt.guest.suite.steps import take_steps


@dataclass(frozen=True)
class Guest:
    link: Link
    ready: Ready
    host_cpu: Evidence | None = None
    """Under KVM, what the host's kernel says about the CPU that both run on."""

    def run(self, benchmark: Benchmark, work: int, on_start: Hook = do_nothing, on_end: Hook = do_nothing) -> Run:
        """The hooks run on the host at the window's edges, while the guest waits. A run that is skipped, or whose
        set-up fails, has no window."""
        with failing_as(Outcome.CRASHED, f"in {benchmark.name}", self.link):
            run = take_steps(self.link, benchmark, work, on_start, on_end)
            protocol.ask(self.link, CLEAR)
        return run

    def execute(self, argv: Sequence[str], when: str) -> Reply:
        """With no window. `when` completes "The kernel panicked ..."."""
        with failing_as(Outcome.CRASHED, when, self.link):
            result = protocol.ask(self.link, ("do", *argv))
            protocol.ask(self.link, CLEAR)
        return result


@contextmanager
def failing_as(outcome: Outcome, when: str, link: Link) -> Iterator[None]:
    try:
        yield
    except (GuestLost, ProtocolError) as error:
        what = f"{error} {when}" if isinstance(error, GuestLost) else f"garbled the serial line {when}: {error}"
        raise KernelError(outcome, explain(f"The kernel {what}.", link.console), link.console) from None
