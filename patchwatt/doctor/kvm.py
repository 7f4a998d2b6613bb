"""Whether KVM works. /dev/kvm can exist and not work, so this starts a guest: QEMU's firmware, with nothing to boot."""

import time

from patchwatt.doctor.finding import SET_UP, Answer, Status
from patchwatt.errors import InfraError
from patchwatt.guest.hypervisor import PROBE_MARGIN_SECONDS
from patchwatt.host.access import Done, Host
from patchwatt.host.cpu_model import cpu_model_of
from patchwatt.settings import Settings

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
