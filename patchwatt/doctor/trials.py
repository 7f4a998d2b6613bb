"""Checks of the energy meter and the performance counters."""

import time
from collections.abc import Callable, Mapping

from patchwatt.counters.perf import why_unavailable
from patchwatt.doctor import examine as checks
from patchwatt.doctor.examine import SET_UP, TUNE, Answer, Finding, Status
from patchwatt.energy.meter import FILTERING, Meter, Reading, filtering_caveat, open_meter
from patchwatt.energy.rapl import is_filtering, share_filtering_registers
from patchwatt.energy.sampler import AT_REST
from patchwatt.errors import InfraError, UsageError
from patchwatt.guest.hypervisor import PROBE_MARGIN_SECONDS
from patchwatt.host import state
from patchwatt.host.access import Done, Host
from patchwatt.host.cpus import choose_cores, cpu_model_of, topology_of
from patchwatt.host.ssh import SshHost
from patchwatt.machines.claim import lock_of
from patchwatt.machines.installer import Installer
from patchwatt.machines.native import require_consent, require_rebootable
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings

SELF_TEST_SECONDS = 1.0
SELF_TEST_TRIES = 3
RISE = 1.05

_STOP_FILTERING = "turn SGX and energy filtering off in the firmware"
_ASK_AS_ROOT = f"only root can tell, so run `modprobe msr` and `patchwatt doctor` as root, or run {SET_UP}"
_SPIN = 'for _ in $(seq "$1"); do timeout "$2" sh -c "while :; do :; done" & done; wait'


def meter(host: Host, settings: Settings) -> Answer:
    """With a self-test: a counter can move and still not follow the work, as one that a hypervisor makes up."""
    spinners = max(len(topology_of(host).usable) // 2, 1)
    with open_meter(settings, host, choose_cores(host, settings).sampler) as instrument:
        if instrument.missing:
            return _with_cure(instrument.missing)
        rest = _during(instrument, lambda: time.sleep(SELF_TEST_SECONDS))
        load = _during(instrument, lambda: host.run(["sh", "-c", _SPIN, "sh", str(spinners), str(SELF_TEST_SECONDS)]))
    return judge_self_test(rest, load)


def why_energy_is_distrusted(host: Host, settings: Settings) -> str | None:
    """None if RAPL's joules may decide a verdict, or if there are none anyway."""
    with open_meter(settings, host, None) as instrument:
        if instrument.missing:
            return None
    if caveat := filtering_caveat(host, settings.home):
        return f"{caveat}: {_STOP_FILTERING if caveat is FILTERING else _ASK_AS_ROOT}"
    for _ in range(SELF_TEST_TRIES):  # A burst of other work in the second of rest is no fault of the meter.
        answer = meter(host, settings)
        if answer[0] is not Status.PROBLEM:
            return None
    return f"the meter failed its self-test ({answer[1]}): see `patchwatt doctor`"


def judge_self_test(rest: Reading, load: Reading) -> Answer:
    if rest.joules is None or load.joules is None:
        return _with_cure(str(load.missing or rest.missing))
    rest_watts, load_watts = rest.joules / rest.seconds, load.joules / load.seconds
    seen = f"{load.source}: {rest_watts:.1f} W at rest, {load_watts:.1f} W under load"
    if load_watts < RISE * rest_watts:
        cure = "Try again on an idle machine. If it still does not rise, do not trust this meter."
        return Status.PROBLEM, f"{seen}, so it does not follow the work", cure
    if lacking := [f"no {domain} energy: {why}" for domain, why in load.absent.items() if not why.endswith(AT_REST)]:
        cure = "Package energy is not affected. For wall, check meter_command."
        return Status.ADVICE, "; ".join([seen, *lacking]), cure
    return Status.OK, "; also ".join([seen, *filter(None, [", ".join(load.domains)])])


def filtering(host: Host, settings: Settings) -> Answer:
    share_filtering_registers(host)
    is_on = is_filtering(host, settings.home)
    if is_on is None:
        return Status.UNKNOWN, "it may be on, so runs get no energy", f"{_ASK_AS_ROOT.capitalize()}."
    if is_on:
        return (
            Status.PROBLEM,
            "on: it blurs readings by up to half, so runs get none",
            f"Reboot, and {_STOP_FILTERING}.",
        )
    return Status.OK, "off"


def counters(host: Host, settings: Settings) -> Answer:
    reason = why_unavailable(host)
    return _with_cure(reason) if reason else (Status.OK, "perf counts cycles, the kernel's included")


def nmi_watchdog(host: Host, settings: Settings) -> Answer:
    if state.text_of(host, state.NMI_WATCHDOG) == "1":
        return Status.ADVICE, "on: it holds one of the performance counters", TUNE
    return Status.OK, "off"


def _during(instrument: Meter, work: Callable[[], object]) -> Reading:
    instrument.start()
    work()
    return instrument.stop()


def _with_cure(reason: str) -> Answer:
    """The instruments give their reasons as `cause: cure`."""
    cause, _, cure = reason.partition(": ")
    return Status.PROBLEM, cause, f"{cure[0].upper()}{cure[1:]}." if cure else f"Check the settings, or run {SET_UP}."


_DEVICE = "/dev/kvm"
_FIRMWARE_ONLY = ("-nodefaults", "-display", "none", "-m", "32", "-no-reboot", "-boot", "reboot-timeout=0")
_NOT_INSTALLED = 127


def kvm(host: Host, settings: Settings) -> Answer:
    if settings.mode == "emulated":
        return Status.ADVICE, "not tried, since emulation was asked for", 'Set mode = "auto" for times that hold.'
    emulated, emulated_seconds = _start(host, settings, ("-accel", "tcg"), settings.boot_timeout)
    if emulated.status:
        cure = "Install qemu-system-x86." if emulated.status == _NOT_INSTALLED else "Check the qemu setting."
        return Status.PROBLEM, f"QEMU does not run: {_last_line(emulated)}", cure
    if not host.read(_DEVICE):
        return Status.PROBLEM, f"{_DEVICE} does not exist", _cure(host)
    device = host.locate(_DEVICE)
    if host.run(["test", "-r", device, "-a", "-w", device]).status:
        return Status.PROBLEM, f"this user may not open {_DEVICE}", f"Join the group kvm, or run {SET_UP}."
    return _trial(host, settings, emulated_seconds)


def _trial(host: Host, settings: Settings, emulated_seconds: float) -> Answer:
    limit = 2 * emulated_seconds + PROBE_MARGIN_SECONDS
    try:
        done, seconds = _start(host, settings, ("-accel", "kvm", "-cpu", "host"), limit)
    except InfraError:
        slow = (
            f"a guest's firmware did not finish in {limit:.1f} s under KVM, and took {emulated_seconds:.1f} s emulated"
        )
        return Status.PROBLEM, slow, _cure(host)
    if done.status:
        return Status.PROBLEM, f"a guest did not start: {_last_line(done)}", _cure(host)
    ran = f"a guest's firmware ran in {seconds:.2f} s"
    if cpu_model_of(host).is_virtual:
        return Status.ADVICE, f"{ran}, but nested, which distorts what mitigations cost", _cure(host)
    return Status.OK, ran


def _start(host: Host, settings: Settings, accelerator: tuple[str, ...], limit: float) -> tuple[Done, float]:
    started = time.monotonic()
    return host.run([settings.qemu, *accelerator, *_FIRMWARE_ONLY], timeout=limit), time.monotonic() - started


def _cure(host: Host) -> str:
    if cpu_model_of(host).is_virtual:
        return "This is a virtual machine. Measure on bare metal, for example with the ssh setting."
    return "Turn on VT-x or SVM in the firmware, and load kvm_intel or kvm_amd. In a container, pass /dev/kvm in."


def _last_line(done: Done) -> str:
    return done.complaint.strip().rpartition("\n")[2] or f"exit status {done.status}"


_MANUAL = "See docs/remote.md."


def native_mode(host: Host, settings: Settings) -> Answer:
    try:
        require_consent(settings)
        assert isinstance(host, SshHost)
        require_rebootable(host)
        Installer(settings, host).do("check", settings.native_boot)
    except UsageError as refusal:
        return Status.PROBLEM, str(refusal), _MANUAL
    if settings.config == ("small",):
        detail = "a kernel of the config `small` has no drivers for this machine's disk and network"
        return Status.PROBLEM, detail, f"Set config to one that has, or compare ready images. {_MANUAL}"
    if not host.read("/sys/class/watchdog/watchdog*/dev"):
        detail = "there is no watchdog, so a kernel that locks up needs the reset button"
        return Status.ADVICE, detail, "Load iTCO_wdt (Intel) or sp5100_tco (AMD) at boot."
    return Status.OK, f"it can boot a kernel once, by {settings.native_boot}"


Checks = Mapping[str, Callable[[Host, Settings], Answer]]

READINGS: Checks = {
    "isolation": checks.isolation,
    "smt": checks.smt,
    "hybrid cores": checks.hybrid_cores,
    "governor": checks.governor,
    "turbo": checks.turbo,
    "temperature": checks.temperature,
    "battery": checks.battery,
    "swap": checks.swap,
    "timers": checks.timers,
    "disk": checks.disk,
    "nmi watchdog": nmi_watchdog,
}

TRIALS: Checks = {
    "load": checks.load,
    "meter": meter,
    "energy filtering": filtering,
    "counters": counters,
}


def examine(host: Host, settings: Settings) -> list[Finding]:
    """What can be read off the machine, in milliseconds."""
    return _findings(READINGS, host, settings, silent)


def try_out(host: Host, settings: Settings, progress: Progress = silent) -> list[Finding]:
    """What has to be tried. It takes seconds and loads the machine, so it waits for a measurement to end."""
    booting: Checks = {"native mode": native_mode} if settings.mode == "native" else {"kvm": kvm}
    with lock_of(host, settings, progress):
        return _findings({**TRIALS, **booting}, host, settings, progress)


def _findings(checks: Checks, host: Host, settings: Settings, progress: Progress) -> list[Finding]:
    findings = []
    for name, check in checks.items():
        progress(f"checking {name}")
        try:
            findings.append(Finding(name, *check(host, settings)))
        except UsageError as error:
            findings.append(Finding(name, Status.PROBLEM, str(error), f"Correct the setting; see {settings.file}."))
        except InfraError as error:
            findings.append(Finding(name, Status.UNKNOWN, str(error)))
    return findings
