"""`perf stat` around one window. It starts disabled, and is switched on and off through its control pipes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from patchwatt.counters.events import is_the_kernels, spelled_for_perf
from patchwatt.counters.stat_file import Counts, parse
from patchwatt.host.access import Host, Process

# Other locales write decimal commas.
_STAT = ("env", "LC_ALL=C", "perf", "stat", "-x", ";")
_CONTROLLED = ("-D", "-1", "--control", "fd:0,1")
_SAYING_ITS_PID = ("sh", "-c", 'echo $$; exec "$@"', "sh")
_NO_PERF = "perf is not installed: `sudo apt-get install linux-perf` (on Ubuntu, linux-tools-generic)"
_NO_RIGHTS = "perf may not count the kernel's work: run as root, or `sudo sysctl kernel.perf_event_paranoid=0`"


class Counting(Counts):
    """`start` and `stop` are a window's hooks. The counts are there after the block."""

    _perf: Process | None = None
    _windows = 0

    def start(self) -> None:
        self._switch("enable")

    def stop(self) -> None:
        self._windows += self._switch("disable")

    def _switch(self, command: str) -> bool:
        with suppress(OSError):
            if self._perf:
                self._perf.stdin.write(f"{command}\n".encode())
                return self._perf.stdout.readline().strip(b"\0") == b"ack\n"
        return False

    @contextmanager
    def _attached(self, host: Host, events: Sequence[str], arguments: Sequence[str]) -> Iterator[str | None]:
        """Gives perf's complaint if it does not start."""
        with host.spawn([*_SAYING_ITS_PID, *_STAT, *_CONTROLLED, *arguments]) as perf:
            pid = perf.stdout.readline().decode().strip()
            self._perf = perf
            # It answers once its events are open, so that the window does not wait for that.
            if not self._switch("disable"):
                self._perf = None
                yield _cause(perf.stderr.read().decode(errors="replace"))
                return
            yield None
            if self._switch("disable"):
                host.run(["sh", "-c", 'kill -INT "$1"', "sh", pid])
            self._perf = None
            self._keep(events, parse(perf.stderr.read().decode(errors="replace")))

    def _keep(self, events: Sequence[str], found: Counts) -> None:
        for event in events:
            if not self._windows:
                self.absent[event] = "perf did not count a whole window"
            elif event in found.user_only and event in found.counts:
                self.absent[event] = _NO_RIGHTS
            elif event in found.counts:
                self.counts[event] = found.counts[event]
            else:
                self.absent[event] = found.absent.get(event, "perf printed no count")


@contextmanager
def counting(
    host: Host, events: Sequence[str], *, pid: int | None, cpu: int | None, guest_only: bool
) -> Iterator[Counting]:
    """Counts `pid` with its threads and new children; without it, all on `cpu`; without either, the whole machine."""
    result = Counting()
    target = ["-p", str(pid)] if pid is not None else ["-a"] if cpu is None else ["-C", str(cpu)]

    def wanted() -> list[str]:
        return [event for event in events if event not in result.absent]

    def arguments(chosen: Sequence[str]) -> list[str]:
        return [*target, *(word for event in chosen for word in ("-e", spelled_for_perf(event, guest_only=guest_only)))]

    if guest_only:
        result.absent |= dict.fromkeys(filter(is_the_kernels, events), "only the guest's own kernel can count this")
    with ExitStack() as held:

        def why_not_attached() -> str | None:
            return held.enter_context(result._attached(host, wanted(), arguments(wanted()))) if wanted() else None

        if why_not_attached():
            # One event that perf refuses must not cost the others.
            for event in wanted():
                done = host.run([*_STAT, *arguments([event]), "--", "true"])
                if done.status:
                    result.absent[event] = _cause(done.complaint)
            if cause := why_not_attached():
                result.absent |= dict.fromkeys(wanted(), cause)
        yield result


def why_unavailable(host: Host) -> str | None:
    """Why the CPU's counters cannot be read, with the cure."""
    done = host.run([*_STAT, "-e", "cycles", "--", "true"])
    if done.status:
        return _cause(done.complaint)
    found = parse(done.complaint)
    if "cycles" not in found.counts | found.estimates:
        return "the CPU shows no performance counters, as in most virtual machines: measure on bare metal"
    return _NO_RIGHTS if found.user_only else None


def _cause(complaint: str) -> str:
    lines = [line.strip().removeprefix("\\___ ") for line in complaint.splitlines()]
    telling = [line for line in lines if line not in ("", "Error:", "Events disabled")]
    if complaint.startswith("env:"):
        return _NO_PERF
    if "perf_event_paranoid" in complaint:
        return _NO_RIGHTS
    return f"perf refused: {' '.join(telling[:2])[:200] or 'it ended without a word'}"
