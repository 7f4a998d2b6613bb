"""Whether something disturbed a run: throttling, swapping, steal time, suspend or foreign load."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from patchwatt.host.access import Host
from patchwatt.host.activity import TICK, Activity, activity_between, read_counters, with_foreign_time
from patchwatt.host.cores import Cores


@dataclass(frozen=True)
class Limits:
    """Shares of the run's time, unless named otherwise."""

    throttled: float
    stolen: float
    on_guest_cpu: float
    on_sibling: float
    foreign_cpus: float
    foreign_share_of_machine: float
    """Foreign load must pass both this and `foreign_cpus`."""
    swapped_pages_a_second: float


ISOLATED = Limits(0, 0.02, 0.05, 0.05, 0.3, 0.01, 0)
# A desktop is never still. Its ordinary background widens the interval, and must not void every run.
SHARED = Limits(0.02, 0.1, 0.2, 0.4, 0.75, 0.15, 256)

SAMPLER_SHARE = 0.1
_ROUNDING = 3 * TICK
_UNACCOUNTED_SECONDS = 2


def watch(host: Host, cores: Cores, pid: int, *, is_native: bool = False) -> Callable[[], list[str]]:
    """Call the result when the run has ended. `pid` is QEMU, or the ancestor of a benchmark on the host itself."""
    pids = ["[0-9]*" if is_native else str(pid)]
    before = read_counters(host, cores.guest, pids)

    def disturbances() -> list[str]:
        after = read_counters(host, cores.guest, pids)
        activity = activity_between(before, after)
        return judge(with_foreign_time(activity, before, after, pid) if is_native else activity, cores)

    return disturbances


def judge(activity: Activity, cores: Cores) -> list[str]:
    """Each as `kind: detail`. In native mode, swapping is the benchmark's own."""
    limits, seconds = ISOLATED if cores.is_isolated else SHARED, max(activity.seconds, TICK)
    if activity.suspends or (activity.awake and seconds > 1.25 * activity.awake + _UNACCOUNTED_SECONDS):
        return ["suspend: the machine slept"]
    found = []
    if activity.throttlings and not 0 < activity.throttled <= limits.throttled * seconds:
        found.append("throttling: the CPU was too hot")
    stolen = max((time for cpu, time in activity.stolen.items() if cores.guest in (None, cpu)), default=0)
    if stolen > limits.stolen * seconds + _ROUNDING:
        found.append(f"steal time: the hypervisor took {stolen / seconds:.0%} of a CPU")
    if activity.foreign is None and activity.swapped_pages > limits.swapped_pages_a_second * seconds:
        found.append(f"swapping: {activity.swapped_pages} pages")
    return [*found, *_foreign_load(activity, cores, limits, seconds)]


def _foreign_load(activity: Activity, cores: Cores, limits: Limits, seconds: float) -> Iterator[str]:
    busy, own = (activity.busy, activity.own) if activity.foreign is None else (activity.foreign_on, 0)
    foreign = 0 if cores.guest is None else busy.get(cores.guest, 0) - own
    if foreign > limits.on_guest_cpu * seconds + _ROUNDING:
        yield f"foreign load: {foreign / seconds:.0%} of the guest's CPU {cores.guest}"
    for cpu in sorted(cores.siblings & busy.keys()):
        if busy[cpu] > limits.on_sibling * seconds + _ROUNDING:
            yield f"foreign load: {busy[cpu] / seconds:.0%} of CPU {cpu}, which shares the guest's core"
    foreign = (activity.foreign or sum(busy.values())) - own
    allowed = max(limits.foreign_cpus, limits.foreign_share_of_machine * len(activity.busy)) + SAMPLER_SHARE
    # Each CPU's count is rounded by itself.
    if foreign > allowed * seconds + _ROUNDING * math.sqrt(len(activity.busy)):
        yield f"foreign load: {foreign / seconds:.1f} CPUs were busy with other work"
