import threading
import time

import pytest
from pydantic import TypeAdapter

from patchwatt.measure.meter import Meter, Reading, open_meter
from patchwatt.measure.powercap import find_zones
from tests.support.powercap import PACKAGE_ZONE, SimulatedPowercap

TWO_SOCKETS = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:1:0": "dram",
}


def measure(tree, joules_by_zone, meter=None):
    meter = meter or open_meter(tree.sysfs)
    meter.start()
    for zone, joules in joules_by_zone.items():
        tree.use(joules, zone)
    return meter.stop()


def meter_with_window(tree, seconds):
    return Meter(find_zones(tree.sysfs), "simulated", clock=iter([0, seconds]).__next__)


def pollers():
    return [thread for thread in threading.enumerate() if thread.name == "energy-poller"]


def test_without_rapl_there_is_time_and_a_reason(tmp_path):
    meter = open_meter(tmp_path)
    before = time.perf_counter()
    meter.start()
    reading = meter.stop()
    assert 0 < reading.seconds <= time.perf_counter() - before
    assert (reading.joules, reading.source) == (None, None)
    assert "modprobe" in reading.missing


@pytest.mark.parametrize(("seconds", "reason"), [(5, "did not move in 5.00 s"), (0.0004, "too short")])
def test_a_still_counter_is_stuck_only_in_a_long_window(tmp_path, seconds, reason):
    tree = SimulatedPowercap(tmp_path)
    reading = measure(tree, {}, meter_with_window(tree, seconds))
    assert (reading.seconds, reading.joules) == (seconds, None)
    assert reason in reading.missing


def test_a_wrap_keeps_the_sample(tmp_path):
    tree = SimulatedPowercap(tmp_path, start_uj=262_100_000_000)
    reading = measure(tree, {PACKAGE_ZONE: 100})
    assert tree.file().read_text() == "56671150\n"
    assert reading.joules == pytest.approx(100, abs=0.001)


def test_several_wraps_in_one_window_add_up(tmp_path):
    tree = SimulatedPowercap(tmp_path, range_uj=10_000_000)
    (zone,) = find_zones(tree.sysfs)
    polled = threading.Event()
    steps = [7, 7, 7, 7]

    class MovesAfterEachRead:
        domain, wraps_at_uj = zone.domain, zone.wraps_at_uj

        def read_uj(self):
            value = zone.read_uj()
            if steps:
                tree.use(steps.pop())
            else:
                polled.set()
            return value

    with Meter([MovesAfterEachRead()], "simulated") as meter:
        meter.start()
        assert polled.wait(60)
        assert meter.stop().joules == 28


def test_an_unknown_range_matters_only_at_a_wrap(tmp_path):
    tree = SimulatedPowercap(tmp_path, range_uj=10_000_000)
    tree.file(name="max_energy_range_uj").unlink()
    assert measure(tree, {PACKAGE_ZONE: 2}).joules == 2
    assert "range is unknown" in measure(tree, {PACKAGE_ZONE: 2}).missing


def test_overlapping_domains_are_not_added_up(tmp_path):
    zones = {
        "intel-rapl:0": ("psys", 70),
        "intel-rapl:1": ("package-0", 40),
        "intel-rapl:1:0": ("core", 30),
        "intel-rapl:1:1": ("uncore", 1),
        "intel-rapl:1:2": ("dram", 5),
        "intel-rapl-mmio:0": ("package-0", 40),
    }
    tree = SimulatedPowercap(tmp_path, {zone: name for zone, (name, _) in zones.items()})
    reading = measure(tree, {zone: joules for zone, (_, joules) in zones.items()})
    assert (reading.joules, reading.missing) == (40, None)
    assert reading.domains == {"psys": 70, "core": 30, "uncore": 1, "dram": 5}
    assert str(tmp_path) in reading.source
    adapter = TypeAdapter(Reading)
    assert adapter.validate_json(adapter.dump_json(reading)) == reading


def test_one_meter_serves_many_runs_and_an_absent_domain_is_not_zero(tmp_path):
    tree = SimulatedPowercap(tmp_path, {PACKAGE_ZONE: "package-0", "intel-rapl:0:0": "core"})
    meter = open_meter(tree.sysfs)
    readings = []
    for joules in (11, 12, 13):
        tree.use(500)
        readings.append(measure(tree, {PACKAGE_ZONE: joules, "intel-rapl:0:0": 8}, meter))
    assert [reading.joules for reading in readings] == [11, 12, 13]
    assert [reading.domains for reading in readings] == [{"core": 8}] * 3
    assert not pollers()


def test_sockets_are_summed(tmp_path):
    reading = measure(SimulatedPowercap(tmp_path, TWO_SOCKETS), dict(zip(TWO_SOCKETS, [10, 1, 20, 2], strict=True)))
    assert (reading.joules, reading.domains) == (30, {"dram": 3})


def test_one_stuck_socket_spoils_the_sum(tmp_path):
    tree = SimulatedPowercap(tmp_path, TWO_SOCKETS)
    reading = measure(tree, {"intel-rapl:0": 10, "intel-rapl:0:0": 1}, meter_with_window(tree, 5))
    assert (reading.joules, reading.domains) == (None, {})
    assert "intel-rapl:1/energy_uj did not move" in reading.missing


def test_a_broken_lesser_domain_leaves_the_package_alone(tmp_path):
    tree = SimulatedPowercap(tmp_path, {PACKAGE_ZONE: "package-0", "intel-rapl:0:0": "core"})
    tree.file("intel-rapl:0:0").unlink()
    reading = measure(tree, {PACKAGE_ZONE: 3})
    assert (reading.joules, reading.domains) == (3, {})


@pytest.mark.parametrize("content", [None, b"", b"-5", b"12 J", b"\xff\xfe", b"999999999999999"])
def test_a_vanished_or_garbled_counter_costs_only_that_window(tmp_path, content):
    tree = SimulatedPowercap(tmp_path)
    meter = open_meter(tree.sysfs)
    meter.start()
    tree.file().unlink()
    if content is not None:
        tree.file().write_bytes(content)
    reading = meter.stop()
    assert reading.joules is None
    assert str(tree.file()) in reading.missing
    tree.use(1)
    assert measure(tree, {PACKAGE_ZONE: 4}, meter).joules == 4


def test_an_abandoned_window_leaves_nothing_behind(tmp_path):
    tree = SimulatedPowercap(tmp_path)
    with open_meter(tree.sysfs) as meter:
        meter.start()
        tree.use(9)
        assert measure(tree, {PACKAGE_ZONE: 1}, meter).joules == 1
        meter.start()
    assert not pollers()
    with pytest.raises(RuntimeError, match="not started"):
        meter.stop()


def test_a_counter_that_rises_by_itself_is_followed(tmp_path):
    tree = SimulatedPowercap(tmp_path, start_uj=0)
    meter = open_meter(tree.sysfs)
    meter.start()
    with tree.drawing(watts=50):
        while int(tree.file().read_text()) < 3_000_000:
            time.sleep(0.005)
    reading = meter.stop()
    assert reading.joules == int(tree.file().read_text()) / 1e6
    assert reading.joules <= 50 * reading.seconds
