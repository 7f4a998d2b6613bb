import pytest

from patchwatt.base.errors import UsageError
from patchwatt.base.host import state
from patchwatt.base.host.access import LocalHost
from patchwatt.base.host.cpus import CPUS
from patchwatt.base.host.state import facts_of
from patchwatt.measure.doctor import tuning
from patchwatt.measure.doctor.tuning import Change, Tuning, record_file, tune, undo
from tests.support.hosts import BOOT_ID, amd_server, laptop, tuned_i7

GOVERNOR = f"{CPUS}/cpufreq/policy3/scaling_governor"


def everything(host):
    files = host.read(*state.TURBO_OFF, state.NMI_WATCHDOG)
    return files, state.governors(host), state.swap_areas(host), tuning.background_units(host)


@pytest.mark.parametrize("make", [laptop, amd_server])
def test_tuning_twice_is_undone_once(make, tmp_path):
    host = make(tmp_path).set({GOVERNOR: "ondemand"})
    before = everything(host)
    assert Change(GOVERNOR, "ondemand", "performance") in tune(host, tmp_path).changes
    assert set(facts_of(host).untuned) <= {"on battery", "hybrid cores", "no isolated core"}
    assert tune(host, tmp_path) == Tuning()
    host.set({GOVERNOR: "conservative"})
    tune(host, tmp_path)
    assert undo(host, tmp_path).failures == []
    assert everything(host) == before
    assert undo(host, tmp_path) == Tuning()


def test_a_tuned_machine_needs_nothing(tmp_path):
    assert tune(tuned_i7(tmp_path), tmp_path) == Tuning()


def test_failures_leave_the_rest_done_and_lose_nothing(tmp_path):
    host = laptop(tmp_path)
    before, swapon = everything(host), host.file("/bin/swapon").read_text()
    for name in ("systemctl", "swapon"):
        script = host.file(f"/bin/{name}").read_text()
        host.install(name, f'[ "$1" = list-units ] || {{ echo denied >&2; exit 1; }}\n{script}')
    assert tune(host, tmp_path).failures[0] == f"Cannot stop apt-daily.timer on {host.name}: denied"
    assert (state.is_turbo_on(host), state.swap_areas(host)) == (False, {})
    assert len(undo(host, tmp_path).failures) == 2
    host.install("swapon", swapon)
    assert [change.switch for change in undo(host, tmp_path).changes] == ["/dev/zram0", "/swap file"]
    assert everything(host) == before


def test_an_interruption_loses_nothing(tmp_path, monkeypatch):
    host = laptop(tmp_path)
    before = everything(host)

    def write_and_stop(self, path, text):
        LocalHost.write(self, path, text)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(host), "write", write_and_stop)
        tune(host, tmp_path)
    assert everything(host) != before
    undo(host, tmp_path)
    assert everything(host) == before


def test_a_reboot_makes_the_record_stale(tmp_path):
    host = amd_server(tmp_path)
    tune(host, tmp_path)
    host.set({BOOT_ID: "second", GOVERNOR: "powersave"})
    tune(host, tmp_path)
    assert undo(host, tmp_path).changes == [Change(GOVERNOR, "performance", "powersave")]


def test_swap_that_does_not_fit_into_memory_stays_on(tmp_path):
    host = laptop(tmp_path).set({"/proc/meminfo": "MemAvailable: 90 kB\nSwapTotal: 500 kB\nSwapFree: 100 kB"})
    assert "more than fits" in tune(host, tmp_path).failures[0]
    assert len(state.swap_areas(host)) == 2


def test_with_another_sysfs_only_that_tree_is_tuned(tmp_path):
    assert {switch.kind for switch in tuning.untuned_switches(LocalHost(laptop(tmp_path).sysfs))} == {"file"}
    assert tuning.untuned_switches(LocalHost(tmp_path / "alone/sys")) == []


def test_a_damaged_record_stops_tuning(tmp_path):
    host = amd_server(tmp_path)
    record_file(host, tmp_path).parent.mkdir()
    record_file(host, tmp_path).write_text("{")
    with pytest.raises(UsageError, match="damaged"):
        tune(host, tmp_path)
    assert state.is_turbo_on(host)
