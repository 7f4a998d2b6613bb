"""System calls and context switches of a virtual machine, which only its own kernel sees."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from patchwatt.counters.events import CONTEXT_SWITCHES, SYSTEM_CALLS
from patchwatt.counters.stat_file import Counts
from patchwatt.guest.guest import Guest

TRACEFS = "/sys/kernel/tracing"
_SWITCHES = 'while read -r key count rest; do [ "$key" != ctxt ] || echo "ctxt: $count"; done </proc/stat'
_TRACEPOINT = "events/raw_syscalls/sys_enter/enable"
_MOUNT = '[ -e "$1/events" ] || mount -t tracefs none "$1"'
_BEGIN = f'{_SWITCHES}; {_MOUNT}; cd "$1" && : >trace && echo 1 >tracing_on && echo 1 >{_TRACEPOINT}'
# The ring buffer keeps count of what it holds and of what it overwrote.
_END = f'cd "$1" && echo 0 >{_TRACEPOINT} && cat per_cpu/cpu*/stats; {_SWITCHES}'


@contextmanager
def counting_inside(guest: Guest) -> Iterator[Counts]:
    """Around a whole run, its set-up included. Tracing slows the run, so take neither its time nor its cycles."""
    result = Counts()
    before = guest.execute(["sh", "-c", _BEGIN, "sh", TRACEFS], "while it began to count")
    yield result
    after = guest.execute(["sh", "-c", _END, "sh", TRACEFS], "while it read its counts")
    first, last = _numbers("ctxt", before.output), _numbers("ctxt", after.output)
    if first and last:
        result.counts[CONTEXT_SWITCHES] = last[0] - first[0]
    else:
        result.absent[CONTEXT_SWITCHES] = "the guest cannot read its /proc/stat"
    if not before.status and (calls := sum(_numbers("entries|overrun|dropped events", after.output))):
        result.counts[SYSTEM_CALLS] = calls
    else:
        result.absent[SYSTEM_CALLS] = "the guest cannot trace system calls: its config needs CONFIG_FTRACE_SYSCALLS=y"


def _numbers(keys: str, text: str) -> list[int]:
    return [int(number) for number in re.findall(rf"^(?:{keys}): (\d+)$", text, re.MULTILINE)]
