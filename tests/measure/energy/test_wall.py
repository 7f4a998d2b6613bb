import csv
import time

import pytest

from patchwatt.measure.energy import meter as wall
from tests.support.pipeline import CommandLine
from tests.support.powercap import SimulatedPowercap, cpuinfo, write_files

SECRET = "hunter2"


@pytest.fixture
def plug(tmp_path):
    return tmp_path / "plug"


def between(meter, plug, first, last):
    plug.write_text(first)
    meter.start()
    plug.write_text(last)
    return meter.stop()


@pytest.fixture(autouse=True)
def any_overhang(monkeypatch):
    """A busy machine takes its time to start a shell."""
    monkeypatch.setattr(wall, "_HARMLESS_OVERHANG_SECONDS", 600)


@pytest.mark.parametrize(
    ("first", "last", "joules"),
    [("1000\n", "1250\n", 250), ("0.1", "0.35", 0.25), ("\ufeff 1.5000e3 J\r\n", "1600.25\r\n\r\n", 100.25)],
)
def test_a_wall_meter_works_without_rapl(meter_of, tmp_path, plug, first, last, joules):
    reading = between(meter_of(tmp_path, meter_command=f"cat '{plug}' # it's mine"), plug, first, last)
    assert (reading.joules, reading.domains, reading.absent) == (None, {"wall": joules}, {})


@pytest.mark.parametrize(
    ("first", "last", "reason"),
    [
        ("5000", "12", "restarted"),
        ("5000", "5000", "did not move"),
        ("5000", "5003", "steps of 1 J"),
        ("36000", "39600.0", "steps of 3600 J"),
        ("120", "300", "steps of 60 J"),
        ("1,234", "5000", "one number"),
        ("1", "nan", "one number"),
        ("1", "-7", "one number"),
        ("1", "20\n30", "one number"),
        ("1", "9" * 1000, "one number"),
        ("", "5000", "one number"),
    ],
    ids=lambda text: text[:12],
)
def test_a_count_that_cannot_be_trusted_is_absent(meter_of, tmp_path, plug, first, last, reason):
    reading = between(meter_of(tmp_path, meter_command=f"cat {plug}"), plug, first, last)
    assert reading.domains == {}
    assert reason in reading.absent["wall"]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (f"echo {SECRET}; echo {SECRET} >&2; exit 7", "status 7"),
        (f"echo {SECRET}", "one number"),
        (f"no-such-program-{SECRET}", "status 127"),
        (f"echo '{SECRET}", "failed with status"),
    ],
)
def test_a_failure_gives_nothing_of_the_command_away(meter_of, tmp_path, capfd, command, reason):
    meter = meter_of(tmp_path, meter_command=command)
    meter.start()
    reading = meter.stop()
    assert reason in reading.absent["wall"]
    assert SECRET not in repr((meter, reading, capfd.readouterr()))


@pytest.mark.parametrize("command", ["sleep 600", "sleep 600 & echo 5"])
def test_a_command_that_hangs_is_ended(meter_of, tmp_path, monkeypatch, command):
    monkeypatch.setattr(wall, "LIMIT_SECONDS", 0.05)
    meter = meter_of(tmp_path, meter_command=command)
    meter.start()
    assert "did not finish within 0.05 s" in meter.stop().absent["wall"]


def test_the_command_runs_outside_the_window(meter_of, tmp_path, plug):
    tree = SimulatedPowercap(tmp_path / "sys")
    uses_a_joule = f"echo $(($(cat {tree.file()}) + 1000000)) >{tree.file()}"
    meter = meter_of(tree.sysfs, meter_command=f"sleep 0.05; {uses_a_joule}; cat {plug}")
    plug.write_text("100")
    began = time.perf_counter()
    meter.start()
    tree.set("intel-rapl:0", int(tree.file().read_text()) + 3_000_000)
    plug.write_text("150")
    reading = meter.stop()
    assert (reading.joules, reading.domains) == (3, {"wall": 50})
    assert reading.seconds <= time.perf_counter() - began - 0.1


def test_a_command_that_is_slow_beside_the_run_gives_no_figure(meter_of, tmp_path, plug, monkeypatch):
    monkeypatch.setattr(wall, "_HARMLESS_OVERHANG_SECONDS", 0.01)
    meter = meter_of(tmp_path, meter_command=f"sleep 0.02; cat {plug}")
    plug.write_text("100")
    meter.start()
    plug.write_text("150")
    assert "meter_command took" in meter.stop((1, 1000)).absent["wall"]


def test_the_meter_command_shows_each_domain_by_name(settings, tmp_path, plug, monkeypatch):
    tree = SimulatedPowercap(tmp_path / "sys", {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core"})
    monkeypatch.setenv("PATCHWATT_SYSFS", str(tree.sysfs))
    monkeypatch.setenv("PATCHWATT_METER_COMMAND", f"cat {plug}")
    monkeypatch.setenv("PATCHWATT_POWER_TRACE", "true")
    steps = {tree.file(): 12_000_000, tree.file("intel-rapl:0:0"): 8_000_000, plug: 50}
    uses_energy = ("sh", "-c", "; ".join(f"echo $(($(cat {file}) + {step})) >{file}" for file, step in steps.items()))
    plug.write_text("101")
    write_files(tmp_path, {"proc/cpuinfo": cpuinfo("AuthenticAMD")})
    cli = CommandLine()
    table = cli("meter", "--", *uses_energy).out
    assert "Energy: 12.000 J" in table
    assert table.splitlines()[-3:] == ["  core: 8.000 J", "  dram: not available", "  wall: 50.000 J"]
    header, row = cli("meter", "--format", "csv", "--", *uses_energy).out.splitlines()
    assert header.endswith("core_joules,dram_joules,wall_joules,caveats")
    assert row.endswith(",8.0,,50.0,")
    reading = cli.json("meter", "--", *uses_energy)
    assert (reading["joules"], reading["domains"]) == (12, {"core": 8, "wall": 50})
    assert len(reading["trace"]) == pytest.approx(reading["seconds"] * 1000, abs=1)

    write_files(tmp_path, {"proc/cpuinfo": cpuinfo(flags="sgx")})
    assert "; energy filtering is on)" in cli("meter", "--", *uses_energy).out
    (row,) = csv.DictReader(cli("meter", "--format", "csv", "--", *uses_energy).out.splitlines())
    assert (row["joules"], row["missing"], row["wall_joules"]) == ("", "energy filtering is on", "50.0")
