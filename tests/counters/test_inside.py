import subprocess

import pytest

from patchwatt.counters import perf
from patchwatt.counters.events import CONTEXT_SWITCHES, SYSTEM_CALLS
from patchwatt.protocol import Reply
from tests.support.powercap import write_files

STATS = "entries: {}\noverrun: {}\ncommit overrun: 9\nbytes: 4000\ndropped events: 0\nread events: 0"


class ThisMachine:
    def execute(self, argv, when):
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        return Reply(done.returncode, done.stdout + done.stderr, "")


@pytest.fixture
def tracefs(tmp_path, monkeypatch):
    monkeypatch.setattr(perf, "TRACEFS", str(tmp_path))
    (tmp_path / "events").mkdir()
    return tmp_path


def test_system_calls_are_what_the_ring_buffers_hold_and_lost(tracefs):
    switch = "events/raw_syscalls/sys_enter/enable"
    write_files(tracefs, {switch: 0, "trace": "old"})
    with perf.counting_inside(ThisMachine()) as counted:
        assert ((tracefs / switch).read_text(), (tracefs / "trace").read_text()) == ("1\n", "")
        write_files(tracefs, {"per_cpu/cpu0/stats": STATS.format(100, 5000), "per_cpu/cpu1/stats": STATS.format(7, 0)})
    assert (tracefs / switch).read_text() == "0\n"
    assert (counted.counts[SYSTEM_CALLS], counted.absent) == (5107, {})


def test_context_switches_need_no_tracing(tracefs):
    with perf.counting_inside(ThisMachine()) as counted:
        pass
    assert list(counted.counts) == [CONTEXT_SWITCHES]
    assert counted.counts[CONTEXT_SWITCHES] > 0
    assert "CONFIG_FTRACE_SYSCALLS" in counted.absent[SYSTEM_CALLS]
