import csv
import time
from itertools import cycle
from statistics import fmean

import psutil
import pytest

from patchwatt.measure.energy.meter import Meter
from tests.support.powercap import PACKAGE_ZONE, SimulatedPowercap, trust_the_meter

TWO_SOCKETS = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:1:0": "dram",
}


def measure(meter, tree, joules_by_zone, seconds=0):
    meter.start()
    for zone, joules in joules_by_zone.items():
        tree.use(joules, zone)
    time.sleep(seconds)
    return meter.stop()


@pytest.mark.parametrize(("way", "remedy"), [("auto", "modprobe intel_rapl_msr"), ("none", '`meter` is "none"')])
def test_without_counters_time_is_taken_and_no_process_runs(meter_of, tmp_path, way, remedy):
    children = set(psutil.Process().children())
    meter, before = meter_of(tmp_path, meter=way), time.perf_counter()
    meter.start()
    assert set(psutil.Process().children()) <= children
    reading = meter.stop()
    assert 0 < reading.seconds <= time.perf_counter() - before
    assert (reading.joules, reading.source, meter.source) == (None, None, None)
    assert remedy in reading.missing
    meter.start()
    assert meter.stop((2_000_000_000, 3_500_000_000)).seconds == 1.5


def test_a_stuck_counter_is_not_zero_joules(meter_of, tmp_path):
    tree = SimulatedPowercap(tmp_path, start_uj=7_000_000)
    meter = meter_of(tree.sysfs)
    reading = measure(meter, tree, {}, seconds=0.025)
    assert reading.joules is None
    assert f"{tree.file()} did not move" in reading.missing
    meter.start()
    now = time.monotonic_ns()
    assert "too short" in meter.stop((now, now + 1)).missing


def test_a_wrap_is_energy_like_any_other(meter_of, tmp_path):
    tree = SimulatedPowercap(tmp_path, start_uj=262_100_000_000)
    meter = meter_of(tree.sysfs)
    meter.start()
    tree.set(PACKAGE_ZONE, 56_671_150)
    assert meter.stop().joules == pytest.approx(100, abs=0.001)


def test_known_power_comes_out_over_many_wraps(meter_of, tmp_path):
    tree = SimulatedPowercap(tmp_path, range_uj=1_000_000)
    meter = meter_of(tree.sysfs)
    meter.start()
    began = time.perf_counter()
    with tree.drawing(50) as draw:
        time.sleep(0.1)
    drawn_for = time.perf_counter() - began
    reading = meter.stop()
    assert 5 <= draw.joules <= 50 * drawn_for <= 50 * reading.seconds
    assert reading.joules == pytest.approx(draw.joules, rel=1e-5)
    assert "simulated" in reading.source


def test_overlapping_domains_keep_their_names_and_are_not_added(meter_of, tmp_path):
    zones = {
        "intel-rapl:0": ("psys", 70),
        "intel-rapl:1": ("package-0", 40),
        "intel-rapl:1:0": ("core", 30),
        "intel-rapl:1:1": ("uncore", 1),
        "intel-rapl:1:2": ("dram", 5),
        "intel-rapl-mmio:0": ("package-0", 40),
        "intel-rapl-mmio:0:0": ("dram", 5),
    }
    tree = SimulatedPowercap(tmp_path, {zone: name for zone, (name, _) in zones.items()})
    reading = measure(meter_of(tree.sysfs), tree, {zone: joules for zone, (_, joules) in zones.items()})
    assert (reading.joules, reading.missing, reading.trace) == (40, None, None)
    assert reading.domains == {"psys": 70, "core": 30, "uncore": 1, "dram": 5}


def test_a_domain_that_the_cpu_lacks_is_left_out(meter_of, tmp_path):
    tree = SimulatedPowercap(tmp_path, {PACKAGE_ZONE: "package-0", "intel-rapl:0:0": "core"})
    meter = meter_of(tree.sysfs)
    readings = [measure(meter, tree, {PACKAGE_ZONE: joules, "intel-rapl:0:0": 8}) for joules in (11, 12, 13)]
    assert [reading.joules for reading in readings] == [11, 12, 13]
    assert [reading.domains for reading in readings] == [{"core": 8}] * 3


def test_sockets_add_up_only_if_all_work(meter_of, tmp_path):
    tree = SimulatedPowercap(tmp_path, TWO_SOCKETS)
    meter = meter_of(tree.sysfs)
    reading = measure(meter, tree, dict(zip(TWO_SOCKETS, [10, 1, 20, 2], strict=True)))
    assert (reading.joules, reading.domains) == (30, {"dram": 3})
    reading = measure(meter, tree, {"intel-rapl:0": 10, "intel-rapl:0:0": 1}, seconds=0.025)
    assert (reading.joules, reading.domains) == (None, {})
    assert "intel-rapl:1/energy_uj did not move" in reading.missing
    assert "intel-rapl:1:0/energy_uj did not move" in reading.absent["dram"]


def test_a_broken_subzone_costs_only_its_own_figure(meter_of, tmp_path):
    tree = SimulatedPowercap(tmp_path, {PACKAGE_ZONE: "package-0", "intel-rapl:0:0": "core"})
    tree.file("intel-rapl:0:0").unlink()
    reading = measure(meter_of(tree.sysfs), tree, {PACKAGE_ZONE: 3})
    assert (reading.joules, reading.domains) == (3, {})
    assert "is gone" in reading.absent["core"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (None, "is gone"),
        ("", "is empty"),
        ("-5\n", "no count"),
        ("8e6\n", "no count"),
        ("9" * 40, "no count"),
        ("262143328851\n", "more than max_energy_range_uj"),
        ("12\n", "jumped back"),
    ],
)
def test_a_failed_read_costs_one_window_its_energy(meter_of, tmp_path, text, reason):
    tree = SimulatedPowercap(tmp_path)
    meter = meter_of(tree.sysfs)
    meter.start()
    tree.file().unlink() if text is None else tree.file().write_text(text)
    reading = meter.stop()
    assert reading.joules is None
    assert reading.missing.startswith(str(tree.file()))
    assert reason in reading.missing
    tree.use(1)
    assert measure(meter, tree, {PACKAGE_ZONE: 4}).joules == 4


def test_a_wrap_of_unknown_range_is_not_guessed(meter_of, tmp_path):
    tree = SimulatedPowercap(tmp_path, range_uj=10_000_000)
    tree.file(name="max_energy_range_uj").unlink()
    meter = meter_of(tree.sysfs)
    assert measure(meter, tree, {PACKAGE_ZONE: 2}).joules == 2
    assert "range is unknown" in measure(meter, tree, {PACKAGE_ZONE: 2}).missing


def test_a_window_that_was_never_stopped_is_forgotten(meter_of, tmp_path):
    tree = SimulatedPowercap(tmp_path)
    meter = meter_of(tree.sysfs)
    meter.start()
    tree.use(9)
    assert measure(meter, tree, {PACKAGE_ZONE: 1}).joules == 1


@pytest.mark.machine
def test_runs_without_dram_are_averaged_and_exported(cli, ready, tmp_path, monkeypatch):
    tree = SimulatedPowercap(tmp_path / "sys", {PACKAGE_ZONE: "package-0", "intel-rapl:0:0": "core"})
    joules, stop = cycle([11, 11, 12, 12, 13, 13]), Meter.stop

    def stop_after_using(meter, edges=None):
        tree.use(next(joules))
        tree.use(8, "intel-rapl:0:0")
        return stop(meter, edges)

    trust_the_meter(monkeypatch)
    monkeypatch.setattr(Meter, "stop", stop_after_using)
    monkeypatch.setattr("patchwatt.measure.testbed._idle_watts", lambda _: None)
    monkeypatch.setenv("PATCHWATT_SYSFS", str(tree.sysfs))
    verdicts = cli.json(*ready, "--benchmark", "cpu", "--runs", "6")["verdicts"]
    assert [(row["n_pre"], row["overhead_pct"]) for row in verdicts if row["metric"] == "energy"] == [(6, 0)]
    rows = list(csv.DictReader(cli("export").out.splitlines()))
    assert fmean(float(row["joules"]) for row in rows) == 12
    assert {(float(row["core_joules"]), row["dram_joules"]) for row in rows} == {(8, "")}
