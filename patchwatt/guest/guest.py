"""A booted kernel whose agent runs commands, in QEMU or on a real machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import InfraError, KernelError
from patchwatt.guest import protocol
from patchwatt.guest.link import Link, explain
from patchwatt.guest.mitigations.judgement import Evidence
from patchwatt.guest.protocol import CLEAR, GuestLost, Hook, Ready, Reply, do_nothing
from patchwatt.guest.suite.benchmark import Benchmark, Run
from patchwatt.guest.suite.steps import take_steps

Loaded = dict[str, dict[str, int]]
"""For each loaded module, the addresses of its code sections. A kernel without CONFIG_KALLSYMS tells none."""

# On descriptor 3: each module's name, a line for each of its code sections, and an empty line to show the end.
# The shell's `read` takes a byte at a time, which the files of sections refuse.
_LISTING = """
while read -r module rest; do
    echo "$module"
    for file in /sys/module/"$module"/sections/.*text*; do
        if [ -f "$file" ]; then echo "$module ${file##*/} $(cat "$file")"; fi
    done
done </proc/modules >&3 && echo >&3
"""
LIST_MODULES = ("sh", "-c", _LISTING)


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
    except GuestLost as lost:
        raise KernelError(outcome, explain(f"The kernel {lost} {when}.", link.console), link.console) from None


def modules_listed(result: Reply) -> Loaded:
    """From the result of `LIST_MODULES`."""
    if result.status or not f"\n{result.report}".endswith("\n\n"):
        raise InfraError(f"The guest could not list its modules: {result.output.strip() or 'the list is too long'}")
    loaded: Loaded = {}
    for module, *place in map(str.split, result.report.splitlines()[:-1]):
        sections = loaded.setdefault(module, {})
        if place and (address := int(place[1], 16)):  # A kernel that hides its addresses shows 0.
            sections[place[0]] = address
    return loaded
