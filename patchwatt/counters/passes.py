"""Which events are counted together, so that each has a counter to itself."""

from collections.abc import Sequence

from patchwatt.counters import events
from patchwatt.host.access import Host
from patchwatt.host.cpu_model import CpuModel, cpu_model_of

# Skylake, its servers, and Kaby, Coffee and Comet Lake, which have the same core.
_SKYLAKE_MODELS = (0x4E, 0x5E, 0x55, 0x8E, 0x9E, 0xA5, 0xA6)
# Intel has two offcore registers, and only its first four counters take events of retired loads and stores.
_MOST_OF_A_KIND = {("llc-",): 2, ("l1-dcache-", "mem_load_retired."): 4}
# This one needs those four too, but Linux does not know. It hands them out in order, so the event goes first.
_FIRST_IN_ITS_PASS = "cycle_activity.stalls_mem_any"
_WATCHDOG = "/proc/sys/kernel/nmi_watchdog"
_SMT_ACTIVE, _SMT_CONTROL = "/sys/devices/system/cpu/smt/active", "/sys/devices/system/cpu/smt/control"


def passes_for(host: Host) -> list[tuple[str, ...]]:
    """Herzog's pass comes first. Each has cycles and instructions, by which its counts compare with another's."""
    model, files = cpu_model_of(host), host.read(_WATCHDOG, _SMT_ACTIVE, _SMT_CONTROL)
    room = _general_counters(model, files.get(_SMT_CONTROL))
    if not model.is_intel:
        room -= len(events.IN_EVERY_PASS)  # Intel has fixed counters for these.
    if files.get(_WATCHDOG, "0") != "0":
        room -= 1
    if model.is_one_of(_SKYLAKE_MODELS):
        of_both_threads = events.SKYLAKE_WITH_SMT if files.get(_SMT_ACTIVE) == "1" else ()
        wanted = (*events.SKYLAKE, *of_both_threads, *events.GENERIC)
    else:
        wanted = (*events.GENERIC, *events.GENERIC_STALLS)
    return [events.HERZOG, *((*events.IN_EVERY_PASS, *group) for group in _packed(wanted, room))]


def _general_counters(model: CpuModel, smt_control: str | None) -> int:
    if model.is_virtual:
        return 4
    # A thread gets its sibling's counters only if the firmware, not Linux, has turned SMT off.
    if model.is_one_of(_SKYLAKE_MODELS) and smt_control == "notsupported":
        return 8
    return 6 if "perfctr_core" in model.flags else 4


def _packed(wanted: Sequence[str], room: int) -> list[list[str]]:
    def fits(group: list[str]) -> bool:
        limits = _MOST_OF_A_KIND.items()
        return len(group) <= room and all(sum(each.startswith(kind) for each in group) <= most for kind, most in limits)

    groups: list[list[str]] = []
    for event in wanted:
        if group := next((group for group in groups if fits([*group, event])), None):
            group.append(event)
        else:
            groups.append([event])
    return [sorted(group, key=lambda event: event != _FIRST_IN_ITS_PASS) for group in groups]
