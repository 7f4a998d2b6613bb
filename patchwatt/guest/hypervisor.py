"""Choosing between KVM and emulation. /dev/kvm can exist and not work, so only a boot decides."""

import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from patchwatt.base.errors import InfraError, KernelError, UsageError
from patchwatt.base.files import atomically
from patchwatt.base.hashing import hash_of
from patchwatt.base.host.access import Host, LocalHost
from patchwatt.base.locks import file_lock
from patchwatt.base.processes import find_program
from patchwatt.base.settings import Settings
from patchwatt.guest.boot import boot
from patchwatt.guest.image import GuestImage
from patchwatt.guest.link import HERE, Launcher
from patchwatt.guest.mitigations.judgement import Evidence
from patchwatt.guest.qemu import Hypervisor

__all__ = ["Hypervisor", "best_hypervisor", "emulator"]

KVM_DEVICE = Path("/dev/kvm")
PROBE_MARGIN_SECONDS = 1.5
FAILURE_HOLDS_SECONDS = 3600
"""From the second in a row. One failed probe may have met a busy moment, so the next job probes again."""
EMULATED_CPU = "qemu64"


def emulator(settings: Settings, launcher: Launcher = HERE) -> Hypervisor:
    host = launcher.host
    program = find_program(settings.qemu) if launcher is HERE else settings.qemu
    banner = host.run([program, "--version"])
    if banner.status == 127:
        raise InfraError(f"{program} is not installed on {host.name}. Install qemu-system-x86 there.")
    version = re.search(r"version (\d[\d.]*)", banner.output)
    if version is None:
        printed = (banner.output + banner.complaint).strip()[:200]
        raise InfraError(f"{program} does not look like QEMU: --version printed {printed!r}")
    if settings.guest_cpu:
        _check_cpu(host, program, settings.guest_cpu)
    cpu = settings.guest_cpu or EMULATED_CPU
    return Hypervisor("emulated", program, version[1], cpu, "emulation was asked for", launcher)


def best_hypervisor(settings: Settings, image: GuestImage, kernel_image: Path, launcher: Launcher = HERE) -> Hypervisor:
    """KVM if it works there. Raises KernelError if the probe finds that this kernel does not boot emulated."""
    emulated, host = emulator(settings, launcher), launcher.host
    if settings.mode == "emulated":
        return emulated
    # QEMU's default model lacks PCID and the speculation controls, which distorts every mitigation.
    host_cpu = Evidence.of_host(LocalHost(settings.sysfs) if launcher is HERE else host)
    kvm = replace(emulated, mode="kvm", cpu="host", why_emulated=None, host_cpu=host_cpu)
    has_worked = settings.home / "guest" / f"has-kvm-{hash_of(host.name)[:16]}"
    required = settings.mode == "kvm" or has_worked.exists()
    problem = _device_problem(host) or _remembered_problem(settings, kvm, emulated, image, kernel_image, required)
    if problem is None:
        has_worked.touch()
        return kvm
    if required:
        why = 'The mode is "kvm"' if settings.mode == "kvm" else f"KVM has worked on {host.name} before"
        raise InfraError(f'{why}, but {problem}. Repair KVM, or set the mode to "emulated".')
    return replace(emulated, why_emulated=problem)


def _check_cpu(host: Host, program: str, cpu: str) -> None:
    models = re.findall(r"^(?:x86)? +(\S+)", host.run([program, "-cpu", "help"]).output, re.MULTILINE)
    if cpu.partition(",")[0] not in {*models} - {"host"}:
        raise UsageError(f"guest_cpu: QEMU cannot emulate a CPU named {cpu!r}. `{program} -cpu help` lists the names.")


def _device_problem(host: Host) -> str | None:
    if host.run(["test", "-e", str(KVM_DEVICE)]).status:
        return f"{KVM_DEVICE} does not exist"
    if host.run(["test", "-r", str(KVM_DEVICE), "-a", "-w", str(KVM_DEVICE)]).status:
        return f"this user may not open {KVM_DEVICE} (join the group kvm)"
    return None


def _remembered_problem(
    settings: Settings, kvm: Hypervisor, emulated: Hypervisor, image: GuestImage, kernel_image: Path, required: bool
) -> str | None:
    boot_id = kvm.launcher.host.run(["cat", "/proc/sys/kernel/random/boot_id"]).output
    answer = settings.home / "guest" / f"kvm-probes-{hash_of(boot_id, kvm.program, kvm.version)[:16]}.json"
    with file_lock(answer.with_name("kvm.lock")):
        failures: list[str] = []
        with suppress(FileNotFoundError, ValueError):
            if not (failures := json.loads(answer.read_text())):
                return None
            # Whoever insists on KVM may have just repaired it.
            if len(failures) > 1 and not required and time.time() - answer.stat().st_mtime < FAILURE_HOLDS_SECONDS:
                return failures[-1]
        problem = _probe(settings, kvm, emulated, image, kernel_image, required)
        with atomically(answer) as partial:
            partial.write_text(json.dumps([*failures[-1:], problem] if problem else []))
        return problem


def _probe(
    settings: Settings, kvm: Hypervisor, emulated: Hypervisor, image: GuestImage, kernel_image: Path, required: bool
) -> str | None:
    """What is wrong with KVM, if anything."""
    host = kvm.launcher.host
    for file in (image.path, kernel_image):  # Copying is no part of the boot that is timed.
        host.put(file)
    # Emulation goes first, so that a bad kernel raises instead of being held against KVM.
    started = time.monotonic()
    with boot(settings, emulated, image, kernel_image):
        emulated_seconds = time.monotonic() - started
    if not required:
        # A nested KVM can work and still be far slower than emulation. This limit follows the kernel and the load.
        limit = min(settings.boot_timeout, round(emulated_seconds + PROBE_MARGIN_SECONDS, 1))
        settings = settings.model_copy(update={"boot_timeout": limit})
    try:
        with boot(settings, kvm, image, kernel_image):
            return None
    except (KernelError, InfraError) as error:
        host.run(["true"])  # A dropped connection raises here, and is not held against KVM either.
        return f"a probe boot under KVM failed ({str(error).splitlines()[0].rstrip('.')})"
