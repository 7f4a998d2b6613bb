"""The events that we count, by their lower-case perf names."""

IN_EVERY_PASS = ("cycles", "instructions")
SYSTEM_CALLS = "raw_syscalls:sys_enter"
CONTEXT_SWITCHES = "context-switches"
HERZOG = (*IN_EVERY_PASS, "branches", SYSTEM_CALLS, CONTEXT_SWITCHES)
"""The inputs of Herzog et al.'s model. It has a pass of its own, because the tracepoint slows each system call."""

# perf is strict about the case of these.
_CACHE_EVENTS = (
    *("LLC-loads", "LLC-load-misses", "L1-dcache-loads", "dTLB-load-misses"),
    *("LLC-stores", "LLC-store-misses", "L1-dcache-stores", "dTLB-store-misses", "iTLB-load-misses"),
)
_SPELLINGS = {name.lower(): name for name in _CACHE_EVENTS}
GENERIC = (*_SPELLINGS, "branch-loads", "branch-misses")
"""The part of the paper's list that perf knows on any CPU."""
GENERIC_STALLS = ("stalled-cycles-frontend", "stalled-cycles-backend")

# As codes, so that perf needs no table of the CPU. Events of one formula stand together, to share a pass.
_SKYLAKE_CODES = {
    "idq_uops_not_delivered.core": "event=0x9c,umask=0x01",
    "uops_issued.any": "event=0x0e,umask=0x01",
    "uops_retired.retire_slots": "event=0xc2,umask=0x02",
    "int_misc.recovery_cycles": "event=0x0d,umask=0x01",
    "cycle_activity.stalls_mem_any": "event=0xa3,umask=0x14,cmask=20",
    "cycle_activity.stalls_l1d_miss": "event=0xa3,umask=0x0c,cmask=12",
    "cycle_activity.stalls_l2_miss": "event=0xa3,umask=0x05,cmask=5",
    "cycle_activity.stalls_l3_miss": "event=0xa3,umask=0x06,cmask=6",
    "mem_load_retired.l2_hit": "event=0xd1,umask=0x02",
    "mem_load_retired.l1_miss": "event=0xd1,umask=0x08",
    "mem_load_retired.fb_hit": "event=0xd1,umask=0x40",
    "l1d_pend_miss.fb_full_cycles": "event=0x48,umask=0x02,cmask=1",
    "exe_activity.exe_bound_0_ports": "event=0xa6,umask=0x01",
    "exe_activity.1_ports_util": "event=0xa6,umask=0x02",
    "exe_activity.2_ports_util": "event=0xa6,umask=0x04",
    "arith.divider_active": "event=0x14,umask=0x01,cmask=1",
    "br_misp_retired.all_branches": "event=0xc5,umask=0x00",
    "machine_clears.count": "event=0xc3,umask=0x01,cmask=1,edge=1",
    "int_misc.clear_resteer_cycles": "event=0x0d,umask=0x80",
    "baclears.any": "event=0xe6,umask=0x01",
    "idq.all_dsb_cycles_any_uops": "event=0x79,umask=0x18,cmask=1",
    "idq.all_dsb_cycles_4_uops": "event=0x79,umask=0x18,cmask=4",
    "idq.ms_uops": "event=0x79,umask=0x30",
    "exe_activity.bound_on_stores": "event=0xa6,umask=0x40",
    "cycle_activity.stalls_total": "event=0xa3,umask=0x04,cmask=4",
}
_BOTH_THREADS_CODES = {
    "cpu_clk_unhalted.thread_any": "event=0x3c,umask=0x00,any=1",
    "int_misc.recovery_cycles_any": "event=0x0d,umask=0x01,any=1",
}
SKYLAKE = tuple(_SKYLAKE_CODES)
"""Top-Down's events and the rest of the paper's."""
SKYLAKE_WITH_SMT = tuple(_BOTH_THREADS_CODES)
_SAME_EVENT = {
    "cpu-cycles": "cycles",
    "cpu_clk_unhalted.thread": "cycles",
    "inst_retired.any": "instructions",
    "branch-instructions": "branches",
    "cs": "context-switches",
    "faults": "page-faults",
}


def usual_name(event: str) -> str:
    return _SAME_EVENT.get(event.lower(), event.lower())


def is_the_kernels(event: str) -> bool:
    """Whether Linux counts it, not the CPU. A host then sees nothing of its guest's."""
    return ":" in event or event in (CONTEXT_SWITCHES, "page-faults", "cpu-migrations", "task-clock")


def spelled_for_perf(event: str, *, guest_only: bool) -> str:
    if code := _SKYLAKE_CODES.get(event) or _BOTH_THREADS_CODES.get(event):
        return f"cpu/{code},name='{event}'/{'G' if guest_only else ''}"
    return _SPELLINGS.get(event, event) + (":G" if guest_only else "")
