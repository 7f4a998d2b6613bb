import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from patchwatt.base.host.access import LocalHost
from patchwatt.measure.energy.rapl import (
    find_registers,
    find_zones,
    is_filtering,
    share_filtering_registers,
)
from patchwatt.measure.records import NotMeasured
from tests.support.powercap import SimulatedMsrs, SimulatedPowercap, cpuinfo, register_file, write_files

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


PACKAGE, CORE, DRAM = 0x611, 0x639, 0x619


@pytest.mark.parametrize(("vendor", "exponent"), [("GenuineIntel", 14), ("AuthenticAMD", 16)])
def test_known_power_on_two_sockets_comes_out_across_a_wrap(meter_of, tmp_path, vendor, exponent):
    machine = SimulatedMsrs(tmp_path, vendor, sockets=2, exponent=exponent)
    meter, (first, second) = meter_of(machine.sysfs), machine.joules
    meter.start()
    with machine.drawing(40, first) as draw:
        time.sleep(0.03)
    machine.use(2, second)
    reading = meter.stop()
    assert reading.joules == pytest.approx(draw.joules + 2, rel=1e-4)
    assert reading.source.startswith("RAPL MSRs")
    assert "simulated" in reading.source
    assert (reading.domains, reading.absent) == ({}, {})


@pytest.mark.parametrize(("model", "dram_joules"), [(0x5E, 4), (0x55, 1)])
def test_a_servers_dram_has_its_own_unit(meter_of, tmp_path, model, dram_joules):
    machine = SimulatedMsrs(tmp_path, others=(CORE, DRAM), model=model)
    meter = meter_of(machine.sysfs)
    meter.start()
    for register, joules in {PACKAGE: 10, CORE: 7, DRAM: 4}.items():
        machine.use(joules, (0, register))
    reading = meter.stop()
    assert (reading.joules, reading.domains) == (10, {"core": 7, "dram": dram_joules})


def test_each_die_is_read_once_and_on_the_samplers_cpu_if_it_can_be(settings, tmp_path):
    def readers():
        counters = find_registers(LocalHost(tmp_path / "sys"), settings.home, sampler_cpu=3)
        return sorted(int(counter.path.split("/")[-2]) for counter in counters)

    SimulatedMsrs(tmp_path, sockets=2)
    assert readers() == [0, 3]
    write_files(tmp_path, {f"sys/devices/system/cpu/cpu{cpu}/topology/die_id": cpu for cpu in (0, 1)})
    assert readers() == [0, 1, 3]


def test_powercap_comes_first_unless_the_setting_chooses(meter_of, tmp_path):
    machine = SimulatedMsrs(tmp_path)
    assert "modprobe intel_rapl_msr" in meter_of(machine.sysfs, meter="powercap").missing
    SimulatedPowercap(machine.sysfs)
    assert meter_of(machine.sysfs).source.startswith("RAPL powercap")
    assert meter_of(machine.sysfs, meter="msr").source.startswith("RAPL MSRs")


def test_no_registers_no_joules(meter_of, tmp_path):
    machine = SimulatedMsrs(tmp_path, exponent=0)
    assert "has no RAPL registers" in meter_of(machine.sysfs, meter="msr").missing
    (tmp_path / "dev/cpu/0/msr").unlink()
    assert "modprobe msr" in meter_of(machine.sysfs, meter="msr").missing


LOCKED, SGX = 1, 1 << 18


@pytest.mark.parametrize(
    ("flags", "registers", "expected"),
    [
        ("msr", {0x3A: LOCKED, 0x10A: 1 << 10, 0xBC: 1}, True),
        ("msr", {0x3A: LOCKED, 0x10A: 1 << 10, 0xBC: 0}, False),
        ("msr", {0x3A: LOCKED}, False),
        ("msr", {0x3A: LOCKED | SGX, 0x10A: 1 << 10, 0xBC: 0}, True),
        ("msr", {}, None),
        ("msr sgx", {}, True),
    ],
)
def test_energy_filtering_is_told_from_the_registers_or_roots_copy(settings, tmp_path, flags, registers, expected):
    host, device = LocalHost(tmp_path / "sys"), tmp_path / "dev/cpu/0/msr"
    write_files(tmp_path, {"proc/cpuinfo": cpuinfo(flags=flags)})
    register_file(device, registers)
    assert is_filtering(host, settings.home) is expected
    share_filtering_registers(host)
    device.unlink()
    assert is_filtering(host, settings.home) is expected
