import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from patchwatt.base.host.cpus import CPUS
from patchwatt.measure.doctor import examine as checks
from patchwatt.measure.doctor import trials
from patchwatt.measure.doctor.examine import Status, examine
from patchwatt.measure.energy.meter import Reading
from tests.support.hosts import amd_server, laptop, tuned_i7, virtual_machine
from tests.support.powercap import SimulatedPowercap
from tests.support.ssh import loopback_sshd


@pytest.mark.parametrize(
    ("make", "advice", "unknown"),
    [
        (tuned_i7, "", ""),
        (lambda root: tuned_i7(root, "3"), "isolation,smt", ""),
        (lambda root: tuned_i7(root).set({f"{CPUS}/nohz_full": ""}), "isolation", ""),
        (lambda root: tuned_i7(root).set({f"{CPUS}/cpu1/thermal_throttle/core_throttle_count": 3}), "temperature", ""),
        (laptop, "isolation,smt,hybrid cores,governor,turbo,temperature,battery,swap,timers,nmi watchdog", ""),
        (amd_server, "isolation,smt,governor,turbo", "timers"),
        (virtual_machine, "isolation", "governor,turbo,temperature,timers"),
    ],
)
def test_each_machine_gets_its_own_advice(make, advice, unknown, tmp_path, settings):
    host = make(tmp_path)
    host.install("df", "echo Avail 9000000000")
    findings = examine(host, settings)
    assert ",".join(each.check for each in findings if each.status is Status.ADVICE) == advice
    assert ",".join(each.check for each in findings if each.status is Status.UNKNOWN) == unknown
    assert all(each.cure for each in findings if each.status is Status.ADVICE)


def test_a_wrong_setting_and_a_full_disk_are_findings(tmp_path, settings):
    host = tuned_i7(tmp_path)
    host.install("df", "echo Avail 1200000000")
    found = {each.check: each for each in examine(host, settings.model_copy(update={"guest_core": 9}))}
    assert (found["isolation"].status, found["disk"].status) == (Status.PROBLEM, Status.ADVICE)
    assert found["disk"].detail.startswith("1.2 GB free")


@pytest.mark.parametrize(("share", "status"), [(0.02, Status.OK), (0.9, Status.ADVICE)])
def test_load(share, status, tmp_path, settings, monkeypatch):
    host = tuned_i7(tmp_path)
    monkeypatch.setattr(checks, "time", SimpleNamespace(sleep=lambda s: host.pass_time(s, user={1: share})))
    assert checks.load(host, settings)[:2] == (status, f"{share:.1f} of 8 CPUs busy")


@pytest.mark.parametrize(
    ("make", "under_kvm", "status", "detail"),
    [
        (tuned_i7, "true", Status.OK, "firmware ran"),
        (tuned_i7, "echo failed to set MSR >&2; exit 1", Status.PROBLEM, "failed to set MSR"),
        (tuned_i7, "exec sleep 60", Status.PROBLEM, "did not finish"),
        (virtual_machine, "true", Status.PROBLEM, "does not exist, so comparisons are estimated and nothing is timed"),
        (lambda root: virtual_machine(root).set({"/dev/kvm": ""}), "true", Status.ADVICE, "nested"),
        (tuned_i7, None, Status.PROBLEM, "QEMU does not run"),
    ],
)
def test_kvm_is_fine_only_if_a_guest_runs(make, under_kvm, status, detail, tmp_path, settings, monkeypatch):
    host = make(tmp_path)
    monkeypatch.setattr(trials, "PROBE_MARGIN_SECONDS", 0.05 if "finish" in detail else 60)
    if under_kvm:
        host.install(settings.qemu, f'if [ "$2" = kvm ]; then {under_kvm}; fi')
    answer = trials.kvm(host, settings.model_copy(update={"mode": "auto"}))
    assert answer[0] is status
    assert detail in answer[1]


def test_a_machine_that_insists_on_kvm_is_told_that_its_jobs_fail(tmp_path, settings):
    host = virtual_machine(tmp_path)
    host.install(settings.qemu, "true")
    assert trials.kvm(host, settings.model_copy(update={"mode": "kvm"}))[1].endswith("so measure jobs fail")


def test_sgx_means_filtering(tmp_path, settings):
    host = tuned_i7(tmp_path).set({"/proc/cpuinfo": "vendor_id\t: GenuineIntel\nflags\t: fpu sgx"})
    status, _, cure = trials.energy_filtering(host, settings)
    assert (status, "SGX" in cure) == (Status.PROBLEM, True)


def test_what_perf_says_is_not_taken_for_the_remedy(tmp_path, settings):
    host = tuned_i7(tmp_path)
    host.install("env", "echo no such event >&2; exit 1")
    assert trials.counters(host, settings)[1:] == (
        "perf refused: no such event",
        "Check the settings, or run workers/measure/setup.",
    )


@pytest.mark.parametrize(
    ("load", "status", "detail"),
    [
        (Reading(2, 40, "RAPL", None, {"dram": 1}), Status.OK, "RAPL: 4.0 W at rest, 20.0 W under load; also dram"),
        (Reading(2, 8.1, "RAPL", None), Status.PROBLEM, "does not follow the work"),
        (Reading(2, None, None, "the counter did not move"), Status.PROBLEM, "did not move"),
        (Reading(2, 40, "RAPL", None, absent={"wall": "no number"}), Status.ADVICE, "no wall energy: no number"),
    ],
)
def test_power_must_rise_under_load(load, status, detail):
    answer = trials.judge_self_test(Reading(1, 4, "RAPL", None), load)
    assert answer[0] is status
    assert detail in answer[1]


@pytest.mark.machine
def test_the_self_test_reads_the_meter_around_a_load(tmp_path, settings, monkeypatch):
    host = virtual_machine(tmp_path)
    zones = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "uncore"}  # The graphics of a headless machine sleep.
    tree, run = SimulatedPowercap(host.sysfs, zones), type(host).run

    def run_and_draw(self, command, timeout=60):
        tree.use(5000 if command[0] == "sh" else 0)
        return run(self, command, timeout)

    monkeypatch.setattr(type(host), "run", run_and_draw)
    monkeypatch.setattr(trials, "time", SimpleNamespace(sleep=lambda seconds: tree.use(0.001)))
    monkeypatch.setattr(trials, "SELF_TEST_SECONDS", 0.05)
    assert trials.meter(host, settings)[0] is Status.OK


@pytest.fixture(params=["here", "over ssh"])
def either_way(request, tmp_path_factory, monkeypatch):
    if request.param == "here":
        yield
        return
    with loopback_sshd(tmp_path_factory.mktemp("sshd")) as server:
        for key, value in server.login().items():
            monkeypatch.setenv(f"PATCHWATT_{key.upper()}", str(value))
        yield


@pytest.mark.machine
def test_a_laptop_gets_advice_tuning_and_exit_status_0(either_way, tmp_path, monkeypatch):
    def doctor(*options):
        command = [sys.executable, "-m", "patchwatt", "doctor", "--format", "json", *options]
        return json.loads(subprocess.check_output(command))

    host = laptop(tmp_path)
    monkeypatch.setenv("PATCHWATT_SYSFS", str(host.sysfs))
    monkeypatch.setenv("PATCHWATT_MODE", "emulated")
    found = {row["check"]: row for row in doctor()}
    assert (found["turbo"]["status"], found["meter"]["status"]) == ("advice", "problem")
    assert found["isolation"]["detail"].startswith("guest on CPU 2, sampler on 11")
    assert (found["temperature"]["detail"], found["swap"]["detail"]) == ("74 °C", "on: /swap file, /dev/zram0")
    assert "modprobe intel_rapl_msr" in found["meter"]["cure"]
    assert all(row["simulated"] for row in found.values())
    assert {"switch": f"{CPUS}/intel_pstate/no_turbo", "was": "0", "now": "1"} in doctor("--tune")
    assert {"switch": f"{CPUS}/intel_pstate/no_turbo", "was": "1", "now": "0"} in doctor("--undo")
    assert not (tmp_path / "home/stack").exists()
