"""The meters and perf on a machine that is reached over SSH."""

import os

import pytest

from patchwatt.counters.perf import counting
from patchwatt.energy import wall
from patchwatt.energy.meter import open_meter
from patchwatt.machines.open import open_host
from tests.support.perf import fault_pages, require_perf
from tests.support.powercap import SimulatedMsrs, SimulatedPowercap

pytestmark = pytest.mark.machine


@pytest.mark.parametrize("way", ["powercap", "msr"])
def test_package_wall_and_trace_come_over_the_connection(remote, tmp_path, monkeypatch, way):
    monkeypatch.setattr(wall, "_HARMLESS_OVERHANG_SECONDS", 600)
    rapl = SimulatedPowercap(tmp_path / "sys", range_uj=8_000_000) if way == "powercap" else SimulatedMsrs(tmp_path)
    plug = tmp_path / "plug"
    plug.write_text("100")
    settings = remote.model_copy(update={"sysfs": rapl.sysfs, "meter_command": f"cat {plug}", "power_trace": True})
    with open_host(settings) as host, open_meter(settings, host, None) as meter:
        meter.start()
        rapl.use(20)
        rapl.await_read()
        rapl.await_read()
        plug.write_text("175")
        reading = meter.stop()
    assert reading.joules == 20
    assert "simulated" in reading.source
    assert sum(reading.trace) / 1000 == pytest.approx(20)
    assert reading.domains == {"wall": 75}


def test_perf_is_switched_over_the_connection(remote):
    require_perf()
    pid = os.getpid()
    with open_host(remote) as host, counting(host, ["page-faults"], pid=pid, cpu=None, guest_only=False) as counted:
        fault_pages(5000)
        counted.start()
        fault_pages(1000)
        counted.stop()
    assert 1000 <= counted.counts["page-faults"] < 5000
