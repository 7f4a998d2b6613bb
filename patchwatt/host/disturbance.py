"""Whether something disturbed a run, by the kernel's counters: throttling, swapping, steal time, suspend or load."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from patchwatt.host.access import Host
from patchwatt.host.cpus import CPUS, Cores

TICK = 0.01
"""Seconds. /proc counts in these on x86, whatever the kernel's own rate."""

Snapshot = Mapping[str, str | None]

_KERNEL_THREAD = 0x00200000
_SUSPENDS = "/sys/power/suspend_stats/success"

SAMPLER_SHARE = 0.1
_ROUNDING = 3 * TICK
_UNACCOUNTED_SECONDS = 2


@dataclass(frozen=True)
class Activity:
    """Times are in seconds."""

    seconds: float
    busy: Mapping[int, float] = field(default_factory=dict)
    """By CPU, without interrupts: those that a guest causes are in no process's time."""
    stolen: Mapping[int, float] = field(default_factory=dict)
    own: float = 0
    """The CPU time of the named processes and of the reader."""
    foreign: float | None = None
    """Where all processes were read: the CPU time of those that are neither ours nor the kernel's."""
    foreign_on: Mapping[int, float] = field(default_factory=dict)
    """Of that, what living processes used, by the CPU that they last ran on."""
    awake: float | None = None
    suspends: int = 0
    swapped_pages: int = 0
    throttlings: int = 0
    throttled: float = 0
    """Kernels before 5.5 do not tell, and none does until the throttling is over."""


def snapshot_of(host: Host, cpu: int | None, pids: Collection[str]) -> Snapshot:
    """In one request, since it may go over SSH. Throttling is that of `cpu` and its package, or else of all."""
    throttle = f"{CPUS}/cpu{'[0-9]*' if cpu is None else cpu}/thermal_throttle/*_throttle_"
    processes = [f"/proc/{pid}/stat" for pid in ("self", *pids)]
    others = ("/proc/vmstat", _SUSPENDS, f"{throttle}count", f"{throttle}total_time_ms")
    return host.read("/proc/uptime", "/proc/stat", *processes, *others)


def activity_between(before: Snapshot, after: Snapshot) -> Activity:
    def rises(ending: str) -> list[int]:
        pairs = [(before.get(path), text) for path, text in after.items() if path.endswith(ending)]
        return [int(new) - int(old) for old, new in pairs if old and new]

    first, own_first = _cpu_ticks(before), _processes(before)
    spent = {
        cpu: [(new - old) * TICK for old, new in zip(first[cpu], ticks, strict=True)]
        for cpu, ticks in _cpu_ticks(after).items()
        if cpu in first
    }
    return Activity(
        seconds=_uptime(after) - _uptime(before),
        busy={cpu: sum(times[:3]) for cpu, times in spent.items()},
        stolen={cpu: times[7] for cpu, times in spent.items()},
        own=sum(each.ticks - own_first.get(pid, each).ticks for pid, each in _processes(after).items()) * TICK,
        awake=max(map(sum, spent.values()), default=0) or None,
        suspends=sum(rises(_SUSPENDS)),
        swapped_pages=_swapped(after) - _swapped(before),
        throttlings=max(rises("_throttle_count"), default=0),
        throttled=max(rises("_throttle_total_time_ms"), default=0) / 1000,
    )


def _with_foreign_time(activity: Activity, before: Snapshot, after: Snapshot, ours: int) -> Activity:
    """For a benchmark that runs on the machine itself, under the process `ours`.

    Kernel threads do the deferred work of the kernel under test, so they are not foreign.
    """
    old, new = _foreign_processes(before, ours), _foreign_processes(after, ours)
    on_cpu: dict[int, float] = defaultdict(float)
    for pid, each in new.items():
        on_cpu[each.cpu] += (each.ticks - (old[pid].ticks if pid in old else 0)) * TICK
    # The time of a process that ends passes to its parent.
    first, last = (sum(each.ticks + each.childrens_ticks for each in found.values()) for found in (old, new))
    return replace(activity, foreign=max((last - first) * TICK, sum(on_cpu.values())), foreign_on=on_cpu)


@dataclass(frozen=True)
class _Process:
    parent: int
    is_the_kernels: bool
    ticks: int
    childrens_ticks: int
    cpu: int


def _processes(snapshot: Snapshot) -> dict[int, _Process]:
    found = {}
    for path, text in snapshot.items():
        if text and path.endswith("/stat") and path != "/proc/stat":
            # A process's name, in brackets, may hold anything. The fields after it are numbered as in proc(5).
            stat = {place: int(word) for place, word in enumerate(text.rpartition(")")[2].split()[1:], 4)}
            found[int(text.split()[0])] = _Process(
                stat[4], bool(stat[9] & _KERNEL_THREAD), stat[14] + stat[15], stat[16] + stat[17], stat[39]
            )
    return found


def _foreign_processes(snapshot: Snapshot, ours: int) -> dict[int, _Process]:
    processes, family = _processes(snapshot), {ours}
    while children := {pid for pid, each in processes.items() if each.parent in family} - family:
        family |= children
    return {pid: each for pid, each in processes.items() if pid not in family and not each.is_the_kernels}


def _uptime(snapshot: Snapshot) -> float:
    """It runs on while the machine sleeps, and the CPUs' times do not."""
    return float((snapshot.get("/proc/uptime") or "0").split()[0])


def _cpu_ticks(snapshot: Snapshot) -> dict[int, list[int]]:
    """User, nice, system, idle, iowait, irq, softirq, steal. A guest's time is part of the first two."""
    rows = [line.split() for line in (snapshot.get("/proc/stat") or "").splitlines() if line.startswith("cpu")]
    return {int(row[0][3:]): [int(ticks) for ticks in row[1:9]] for row in rows if row[0] != "cpu"}


def _swapped(snapshot: Snapshot) -> int:
    lines = (snapshot.get("/proc/vmstat") or "").splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(("pswpin ", "pswpout ")))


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


def watch(host: Host, cores: Cores, pid: int, *, is_native: bool = False) -> Callable[[], list[str]]:
    """Call the result when the run has ended. `pid` is QEMU, or the ancestor of a benchmark on the host itself."""
    pids = ["[0-9]*" if is_native else str(pid)]
    before = snapshot_of(host, cores.guest, pids)

    def disturbances() -> list[str]:
        after = snapshot_of(host, cores.guest, pids)
        activity = activity_between(before, after)
        return judge(_with_foreign_time(activity, before, after, pid) if is_native else activity, cores)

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
