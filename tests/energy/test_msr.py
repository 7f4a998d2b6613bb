import time

import pytest

from patchwatt.energy.rapl import find_registers, is_filtering, share_filtering_registers
from patchwatt.host.access import LocalHost
from tests.support.powercap import SimulatedMsrs, SimulatedPowercap, cpuinfo, register_file, write_files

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
