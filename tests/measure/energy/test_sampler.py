import os
import select
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from patchwatt.base.errors import InfraError
from patchwatt.base.files import BUNDLE
from patchwatt.base.host.access import LocalHost
from patchwatt.measure.energy.rapl import PACKAGE, Counter, find_zones
from patchwatt.measure.energy.sampler import Sampler
from tests.support.powercap import SimulatedPowercap

LOOPBACK_BYTES = Path("/sys/class/net/lo/statistics/tx_bytes")


@pytest.fixture
def tree(tmp_path):
    return SimulatedPowercap(tmp_path / "sys")


def sampler_process():
    (process,) = (child for child in psutil.Process().children() if child.name().startswith("sampler"))
    return process


def edge_after(tree, joules, seconds=0):
    """A time at which the counter has stood still for a while, and will for another."""
    tree.use(joules)
    tree.await_read()
    time.sleep(seconds)
    edge = time.monotonic_ns()
    tree.await_read()
    return edge


def test_edges_cut_the_window_and_its_trace_out_of_the_record(meter_of, tree):
    meter = meter_of(tree.sysfs, power_trace=True)
    meter.start()
    edges = edge_after(tree, 5), edge_after(tree, 10, seconds=0.005)
    tree.use(7)
    reading = meter.stop(edges)
    assert (reading.joules, reading.seconds) == (10, (edges[1] - edges[0]) / 1e9)
    assert len(reading.trace) == (edges[1] - edges[0]) // 1_000_000
    assert sum(reading.trace) / 1000 == pytest.approx(10)


def test_an_edge_between_two_reads_gets_its_share(meter_of, tree):
    meter = meter_of(tree.sysfs, power_trace=True)
    meter.start()
    sampler_process().suspend()
    while sampler_process().status() != psutil.STATUS_STOPPED:
        time.sleep(0.001)
    first = time.monotonic_ns()
    tree.use(10)
    time.sleep(0.01)
    sampler_process().resume()
    reading = meter.stop((first + 2_000_000, first + 5_000_000))
    assert 0 < reading.joules <= 3
    assert list(reading.trace) == pytest.approx([reading.joules / 0.003] * 3)


def test_edges_outside_the_record_give_no_energy(meter_of, tree):
    meter, too_early = meter_of(tree.sysfs), time.monotonic_ns()
    meter.start()
    tree.use(1)
    assert "not being read" in meter.stop((too_early, time.monotonic_ns())).missing


def test_it_is_pinned_silent_in_a_window_and_asleep_outside(meter_of, tree):
    cpu = max(os.sched_getaffinity(0))
    meter = meter_of(tree.sysfs, core=cpu, power_trace=True)
    process = sampler_process()
    assert process.cpu_affinity() == [cpu]
    meter.start()
    tree.await_read()
    writes = process.io_counters().write_count
    tree.await_read()
    assert process.io_counters().write_count == writes
    meter.stop()
    reads = process.io_counters().read_count
    time.sleep(0.02)
    assert process.io_counters().read_count == reads


def test_without_a_trace_it_reads_at_the_edges_and_once_a_second(sampler_program, tree):
    host = LocalHost(tree.sysfs)
    with closing(Sampler(host, sampler_program, find_zones(host), None)) as sampler:
        sampler.start()
        tree.use(3)
        time.sleep(0.05)
        window = sampler.stop()
    assert window.joules == {PACKAGE: 3}
    assert window.reads <= 2 + window.seconds


def test_a_cpu_that_is_not_there_is_an_error(meter_of, tree):
    with pytest.raises(InfraError, match="cannot move to sampler_core"):
        meter_of(tree.sysfs, core=1023)


def test_a_killed_sampler_costs_one_window(meter_of, tree):
    meter = meter_of(tree.sysfs)
    meter.start()
    sampler_process().kill()
    reading = meter.stop()
    assert (reading.joules, reading.missing) == (None, "the energy sampler ended during the run")
    assert reading.seconds > 0
    meter.start()
    tree.use(2)
    assert meter.stop().joules == 2


def test_it_ends_with_its_pipe_even_in_a_window(sampler_program, tree):
    command = [sampler_program, "-1", "1000000", "0", "1", tree.file(), "0", "0", "1e6"]
    assert subprocess.run(command, input=b"start\n", capture_output=True, timeout=60, check=True).stdout == b"\n\n"


def test_a_file_of_the_real_sysfs_stays_open_and_is_read_afresh(sampler_program):
    if not LOOPBACK_BYTES.exists():
        pytest.skip("no loopback statistics in /sys")
    counter = Counter(PACKAGE, str(LOOPBACK_BYTES), None, counts_per_joule=1)
    with closing(Sampler(LocalHost(), sampler_program, [counter], None)) as sampler:
        sampler.start()
        assert any(file.path.endswith("tx_bytes") for file in sampler_process().open_files())
        with socket.socket(type=socket.SOCK_DGRAM) as ours:
            ours.bind(("127.0.0.1", 0))
            ours.sendto(bytes(1000), ours.getsockname())
            assert select.select([ours], [], [], 60)[0]
        assert sampler.stop().joules[PACKAGE] >= 1000


def test_a_full_record_thins_out_and_loses_no_energy(tree, tmp_path):
    program, host = tmp_path / "sampler", LocalHost(tree.sysfs)
    subprocess.run(["gcc", "-DMOST_ROWS=4", "-o", program, BUNDLE / "workers/measure/sampler.c"], check=True)
    with closing(Sampler(host, program, find_zones(host), None, with_trace=True)) as sampler:
        sampler.start()
        for _ in range(6):
            tree.use(1)
            tree.await_read()
        window = sampler.stop()
    assert window.reads > 16
    assert window.joules == {PACKAGE: 6}
