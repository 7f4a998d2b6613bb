import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from patchwatt.energy.rapl import NotMeasured, find_zones
from patchwatt.host.access import LocalHost
from tests.support.powercap import SimulatedPowercap

NOBODY = 65534


def chosen(tree):
    return {Path(zone.path).parent.name: zone.domain for zone in find_zones(LocalHost(tree.sysfs))}


@contextmanager
def without_root():
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def test_zones_are_chosen_by_name_and_twins_are_left_out(tmp_path):
    zones = {"intel-rapl:0": "psys", "intel-rapl:1": "package-0", "intel-rapl:1:0": "dram"}
    twins = {"intel-rapl-mmio:0": "package-0", "intel-rapl-mmio:0:0": "dram"}
    tree = SimulatedPowercap(tmp_path, zones | twins)
    assert chosen(tree) == {"intel-rapl:0": "psys", "intel-rapl:1": "package", "intel-rapl:1:0": "dram"}
    (tmp_path / "class/powercap/intel-rapl:1:0").unlink()
    assert chosen(tree)["intel-rapl:1:0"] == "dram", "a subzone is also found inside its zone"


def test_every_die_is_a_package(tmp_path):
    tree = SimulatedPowercap(tmp_path, {"intel-rapl:0": "package-0-die-0", "intel-rapl:1": "package-0-die-1"})
    assert list(chosen(tree).values()) == ["package", "package"]


def test_the_mmio_view_serves_when_it_is_the_only_one(tmp_path):
    assert chosen(SimulatedPowercap(tmp_path, {"intel-rapl-mmio:0": "package-0"})) == {"intel-rapl-mmio:0": "package"}


def test_the_platform_zone_does_not_stand_in_for_a_package(tmp_path):
    with pytest.raises(NotMeasured, match="no RAPL package counter"):
        chosen(SimulatedPowercap(tmp_path, {"intel-rapl:0": "psys"}))


def test_a_zone_without_a_name_might_be_a_package(tmp_path):
    tree = SimulatedPowercap(tmp_path, {"intel-rapl:0": "package-0", "intel-rapl:1": "package-1"})
    tree.file("intel-rapl:1", "name").unlink()
    with pytest.raises(NotMeasured, match="intel-rapl:1/name cannot be read"):
        chosen(tree)


def test_an_unreadable_counter_names_the_file_and_asks_for_root(meter_of):
    with tempfile.TemporaryDirectory() as folder:  # Another user cannot enter tmp_path.
        tree = SimulatedPowercap(Path(folder))
        for path in [tree.sysfs, *tree.sysfs.rglob("*")]:
            path.chmod(0o755)
        tree.file().chmod(0)
        with without_root():
            meter = meter_of(tree.sysfs)
            meter.start()
            reading = meter.stop()
    assert (reading.joules, meter.source) == (None, None)
    assert str(tree.file()) in reading.missing
    assert "root is needed" in reading.missing


def test_only_the_real_sysfs_passes_as_real(meter_of, tmp_path):
    class PosingAsReal(LocalHost):
        is_simulated = False

    tree = SimulatedPowercap(tmp_path)
    assert meter_of(tree.sysfs, host=PosingAsReal).source == "RAPL powercap"
    assert meter_of(tree.sysfs).source == f"RAPL powercap under {tmp_path} (not /sys, so it may be simulated)"
