from collections import Counter

import pytest

from patchwatt.counters import events
from patchwatt.counters.perf import passes_for
from patchwatt.host.access import LocalHost
from tests.support.powercap import cpuinfo, write_files

TOP_DOWN_LEVEL_1 = {
    "idq_uops_not_delivered.core",
    "uops_issued.any",
    "uops_retired.retire_slots",
    "int_misc.recovery_cycles",
}
OF_THE_PAPER = {
    *("cycle_activity.stalls_total", "uops_issued.any", "int_misc.recovery_cycles", "baclears.any", "branch-loads"),
    *("llc-loads", "llc-load-misses", "llc-stores", "llc-store-misses", "l1-dcache-loads", "l1-dcache-stores"),
    *("dtlb-load-misses", "dtlb-store-misses", "itlb-load-misses", "branch-misses", "br_misp_retired.all_branches"),
}


def groups_on(root, smt="on", watchdog=0, **cpu):
    """The passes after Herzog's, without the two events that each has."""
    write_files(root, {"proc/cpuinfo": cpuinfo(**cpu), "proc/sys/kernel/nmi_watchdog": watchdog})
    write_files(root / "sys/devices/system/cpu/smt", {"control": smt, "active": int(smt == "on")})
    first, *others = passes_for(LocalHost(root / "sys"))
    assert first == events.HERZOG
    assert {each[:2] for each in others} == {("cycles", "instructions")}
    assert set(Counter(event for each in others for event in each[2:]).values()) == {1}
    return [each[2:] for each in others]


@pytest.mark.parametrize(
    ("machine", "room", "passes"),
    [
        ({}, 4, 10),
        ({"smt": "off"}, 4, 9),
        ({"watchdog": 1}, 3, 13),
        ({"smt": "notsupported"}, 8, 5),
        ({"smt": "notsupported", "flags": "hypervisor"}, 4, 9),
    ],
)
def test_skylakes_passes_fit_its_counters(tmp_path, machine, room, passes):
    groups = groups_on(tmp_path, **machine)
    counted = {event for group in groups for event in group}
    assert (max(map(len, groups)), len(groups)) == (room, passes)
    assert counted >= OF_THE_PAPER | set(events.SKYLAKE)
    assert ("cpu_clk_unhalted.thread_any" in counted) == ("smt" not in machine)
    assert room < 4 or set(groups[0]) >= TOP_DOWN_LEVEL_1
    for group in groups:
        assert "cycle_activity.stalls_mem_any" not in group[1:]
        assert sum(event.startswith("llc-") for event in group) <= 2
        assert sum(event.startswith(("l1-dcache", "mem_load")) for event in group) <= 4


@pytest.mark.parametrize(
    ("machine", "room"),
    [
        ({"model": 0x97}, 4),
        ({"vendor": "AuthenticAMD", "flags": "perfctr_core"}, 4),
        ({"vendor": "AuthenticAMD", "flags": "perfctr_core", "watchdog": 1}, 3),
        ({"vendor": "AuthenticAMD", "model": 0x5E}, 2),
    ],
)
def test_other_cpus_get_the_generic_events(tmp_path, machine, room):
    groups = groups_on(tmp_path, **machine)
    assert max(map(len, groups)) == room
    assert {event for group in groups for event in group} == {*events.GENERIC, *events.GENERIC_STALLS}
