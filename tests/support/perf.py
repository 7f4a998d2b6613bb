"""The real perf, which can count page faults on any machine, and a stand-in for a CPU with counters."""

import mmap
import os
import shutil
import subprocess

import pytest

from patchwatt.analysis.papers.perf_events import CONTEXT_SWITCHES, SYSTEM_CALLS
from patchwatt.guest.guest import Guest
from patchwatt.guest.protocol import Reply

# A shell cannot trap a signal that it inherits as ignored, as SIGINT is in a background job.
_STAND_IN = """#!/usr/bin/env -S --default-signal=INT sh
end() { cat "$0.counts" >&2; exit 0; }
case "$*" in *--control*) trap end INT; while read -r _; do echo ack; done ;; esac
end
"""
SKYLAKE_COUNTS = {
    **{"cycles": 1000, "instructions": 1500, "idq_uops_not_delivered.core": 800, "uops_issued.any": 2200},
    **{"uops_retired.retire_slots": 2000, "int_misc.recovery_cycles": 50, "idq.ms_uops": 220},
    **{"idq.all_dsb_cycles_any_uops": 300, "idq.all_dsb_cycles_4_uops": 200, "int_misc.clear_resteer_cycles": 22},
    **{"baclears.any": 2, "br_misp_retired.all_branches": 6, "machine_clears.count": 2},
    **{"cycle_activity.stalls_mem_any": 150, "cycle_activity.stalls_l1d_miss": 100},
    **{"cycle_activity.stalls_l2_miss": 60, "cycle_activity.stalls_l3_miss": 25, "exe_activity.bound_on_stores": 30},
    **{"mem_load_retired.l2_hit": 10, "mem_load_retired.fb_hit": 10, "mem_load_retired.l1_miss": 20},
    **{"l1d_pend_miss.fb_full_cycles": 5, "arith.divider_active": 8, "exe_activity.exe_bound_0_ports": 20},
    **{"exe_activity.1_ports_util": 60, "exe_activity.2_ports_util": 100},
}
"""Made up, so that Top-Down's shares can be worked out by hand."""


def stat_text(counts, percent="100.00"):
    """As `perf stat -x ';' -o FILE` writes it."""
    lines = (f"{round(value)};;{event};1000;{percent};;\n" for event, value in counts.items())
    return "# started on Fri Dec 25 10:00:00 2026\n\n" + "".join(lines)


def simulate_counters(folder, monkeypatch, counts_per_work):
    """Each run in this process counts `work` times `counts_per_work(guest, benchmark)`, in perf and in the guest."""
    folder.mkdir()
    (folder / "perf").write_text(_STAND_IN)
    (folder / "perf").chmod(0o755)
    (folder / "perf.counts").write_text(stat_text({"cycles": 1}))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    run, execute, counts = Guest.run, Guest.execute, {}

    def counted(guest, benchmark, work, *hooks):
        counts.clear()
        counts.update({event: round(work * value) for event, value in counts_per_work(guest, benchmark).items()})
        (folder / "perf.counts").write_text(stat_text(counts))
        return run(guest, benchmark, work, *hooks)

    def answering(guest, argv, when):
        if when == "while it began to count":
            return Reply(0, "ctxt: 0", "")
        if when == "while it read its counts":
            return Reply(0, f"entries: {counts.get(SYSTEM_CALLS, 0)}\nctxt: {counts.get(CONTEXT_SWITCHES, 0)}", "")
        return execute(guest, argv, when)

    monkeypatch.setattr(Guest, "run", counted)
    monkeypatch.setattr(Guest, "execute", answering)


def require_perf():
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    if subprocess.run(["perf", "stat", "-e", "page-faults:k", "true"], capture_output=True, check=False).returncode:
        pytest.skip("perf may not count here")


def fault_pages(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(pages)
