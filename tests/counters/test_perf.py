import json
import os
import subprocess
import sys

import pytest

from patchwatt.counters import events
from patchwatt.counters.perf import counting, why_unavailable
from patchwatt.host.access import LocalHost
from tests.support.perf import fault_pages, require_perf

HOST = LocalHost()
STAND_IN = """#!{python} -IS
import json, os, signal, sys
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps([os.environ["LC_ALL"], *sys.argv[1:]]), file=calls)
def end(*_):
    sys.stderr.write({output!r})
    sys.exit({status})
if {status} or "--control" not in sys.argv:
    end()
signal.signal(signal.SIGINT, end)
for number, line in enumerate(sys.stdin):
    if number == {dies_at}:
        end()
    os.write(1, b"ack\\n\\0")
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A perf on a CPU with counters. Gives the file that its calls are written to."""

    def printing(output, status=0, dies_at=None):
        program = tmp_path / "perf"
        program.write_text(STAND_IN.format(python=sys.executable, output=output, status=status, dies_at=dies_at))
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        return tmp_path / "perf.calls"

    return printing


def one_window(names, pid=None, cpu=None, guest_only=False):
    with counting(HOST, names, pid=pid, cpu=cpu, guest_only=guest_only) as counted:
        counted.start()
        counted.stop()
    return counted


@pytest.mark.machine
def test_the_real_perf_counts_only_inside_the_window():
    require_perf()
    with counting(HOST, ["page-faults"], pid=os.getpid(), cpu=None, guest_only=False) as counted:
        fault_pages(3000)
        counted.start()
        fault_pages(1000)
        counted.stop()
        fault_pages(3000)
    assert 1000 <= counted.counts["page-faults"] < 3000


@pytest.mark.machine
def test_the_real_perf_follows_children_and_gets_past_an_event_that_it_refuses():
    require_perf()
    with counting(HOST, ["no-such-event", "context-switches"], pid=os.getpid(), cpu=None, guest_only=False) as counted:
        counted.start()
        subprocess.run([sys.executable, "-IS", "-c", "import time\nfor _ in range(50): time.sleep(0.0005)"], check=True)
        counted.stop()
    assert counted.counts["context-switches"] >= 25
    assert "no-such-event" in counted.absent["no-such-event"]


@pytest.mark.machine
def test_the_real_perf_knows_every_generic_name():
    require_perf()
    names = [*events.IN_EVERY_PASS, "branches", *events.GENERIC, *events.GENERIC_STALLS]
    counted = one_window(names, pid=os.getpid(), guest_only=True)
    assert {*counted.counts, *counted.absent} == set(names)
    assert [why for why in counted.absent.values() if not why.startswith(("not ", "multiplexed"))] == []


def test_a_guests_counts_are_exact_or_absent(stand_in):
    calls = stand_in(
        "Events disabled\n9000;;cycles:G;5000;100.00;;\n0;;baclears.any;5000;100.00;;\n"
        "<not supported>;;LLC-loads:G;0;100.00;;\n<not counted>;;LLC-stores:G;0;0.00;;\n77;;branches:G;2500;50.00;;\n"
    )
    names = ["cycles", "baclears.any", "llc-loads", "llc-stores", "branches", "instructions", events.SYSTEM_CALLS]
    counted = one_window(names, pid=42, cpu=3, guest_only=True)
    assert counted.counts == {"cycles": 9000, "baclears.any": 0}
    assert counted.absent == {
        "llc-loads": "not supported",
        "llc-stores": "not counted",
        "branches": "multiplexed: it had a counter for 50 % of the time",
        "instructions": "perf printed no count",
        events.SYSTEM_CALLS: "only the guest's own kernel can count this",
    }
    locale, *arguments = json.loads(calls.read_text())
    assert locale == "C"
    assert " ".join(arguments).endswith(
        "-p 42 -e cycles:G -e cpu/event=0xe6,umask=0x01,name='baclears.any'/G -e LLC-loads:G -e LLC-stores:G "
        "-e branches:G -e instructions:G"
    )


@pytest.mark.parametrize(("cpu", "target"), [(0, "-C 0"), (None, "-a")])
def test_without_a_process_a_cpu_or_the_machine_is_counted(stand_in, cpu, target):
    calls = stand_in("5;;cycles;1;100.00;;\n")
    assert one_window(["cycles"], cpu=cpu).counts == {"cycles": 5}
    assert " ".join(json.loads(calls.read_text())).endswith(f"{target} -e cycles")


@pytest.mark.parametrize(
    ("output", "status", "reason"),
    [
        ("5;;cycles:u;1;100.00;;\n", 0, "perf_event_paranoid=0"),
        ("Error:\nAccess is limited.\nConsider adjusting /proc/sys/kernel/perf_event_paranoid\n", 255, "run as root"),
        ("env: 'perf': No such file or directory\n", 127, "install linux-perf"),
        ("WARNING: perf not found for kernel 6.8.0\n", 2, "perf not found for kernel"),
    ],
)
def test_a_perf_that_cannot_count_says_why(stand_in, output, status, reason):
    stand_in(output, status)
    counted = one_window(["cycles"])
    assert counted.counts == {}
    assert reason in counted.absent["cycles"]
    assert reason in why_unavailable(HOST)


def test_counters_are_available_if_cycles_are(stand_in):
    stand_in("5;;cycles;1;100.00;;\n")
    assert why_unavailable(HOST) is None
    stand_in("<not supported>;;cycles;0;100.00;;\n")
    assert "bare metal" in why_unavailable(HOST)


def test_half_a_window_or_none_is_no_count(stand_in):
    stand_in("5;;cycles;1;100.00;;\n", dies_at=2)
    assert one_window(["cycles"]).absent == {"cycles": "perf did not count a whole window"}
    stand_in("0;;cycles;1;100.00;;\n")
    with counting(HOST, ["cycles"], pid=1, cpu=None, guest_only=False) as skipped:
        pass
    assert (skipped.counts, list(skipped.absent)) == ({}, ["cycles"])
