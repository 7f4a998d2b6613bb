"""Choosing between KVM and emulation. /dev/kvm can exist and not work, so only a boot decides."""

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from patchwatt.errors import InfraError, KernelError
from patchwatt.files import atomically
from patchwatt.guest.boot import boot
from patchwatt.guest.image import GuestImage
from patchwatt.guest.qemu import Hypervisor
from patchwatt.hashing import hash_of
from patchwatt.locks import file_lock
from patchwatt.processes import find_program, output_of
from patchwatt.settings import Settings

__all__ = ["Hypervisor", "best_hypervisor", "emulator"]

KVM_DEVICE = Path("/dev/kvm")
PROBE_MARGIN_SECONDS = 1.5
EMULATED_CPU = "qemu64"

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def emulator(settings: Settings) -> Hypervisor:
    program = find_program(settings.qemu)
    banner = output_of([program, "--version"], timeout=60)
    version = re.search(r"version (\d[\d.]*)", banner)
    if version is None:
        raise InfraError(f"{program} does not look like QEMU: --version printed {banner.strip()[:200]!r}")
    return Hypervisor("emulated", program, version[1], EMULATED_CPU, "emulation was asked for")


def best_hypervisor(settings: Settings, image: GuestImage, kernel_image: Path) -> Hypervisor:
    """KVM if it works here. Raises KernelError if the probe finds that this kernel does not boot emulated."""
    emulated = emulator(settings)
    if settings.mode == "emulated":
        return emulated
    # QEMU's default model lacks PCID and the speculation controls, which distorts every mitigation.
    kvm = replace(emulated, mode="kvm", cpu="host", why_emulated=None)
    problem = _device_problem() or _remembered_problem(settings, kvm, emulated, image, kernel_image)
    if problem is None:
        return kvm
    if settings.mode == "kvm":
        raise InfraError(f'The mode is "kvm", but {problem}. Repair KVM, or set the mode to "auto" to allow emulation.')
    return replace(emulated, why_emulated=problem)


def _device_problem() -> str | None:
    if not KVM_DEVICE.exists():
        return f"{KVM_DEVICE} does not exist"
    if not os.access(KVM_DEVICE, os.R_OK | os.W_OK):
        return f"this user may not open {KVM_DEVICE} (join the group kvm)"
    return None


def _remembered_problem(
    settings: Settings, kvm: Hypervisor, emulated: Hypervisor, image: GuestImage, kernel_image: Path
) -> str | None:
    key = hash_of(_BOOT_ID.read_text(), kvm.program, kvm.version)
    answer = settings.home / "guest" / f"kvm-{key[:16]}.json"
    with file_lock(answer.with_name("kvm.lock")):
        with suppress(FileNotFoundError, ValueError):
            problem: str | None = json.loads(answer.read_text())
            # Whoever insists on KVM may have just repaired it.
            if problem is None or settings.mode != "kvm":
                return problem
        problem = _probe(settings, kvm, emulated, image, kernel_image)
        with atomically(answer) as partial:
            partial.write_text(json.dumps(problem))
        return problem


def _probe(
    settings: Settings, kvm: Hypervisor, emulated: Hypervisor, image: GuestImage, kernel_image: Path
) -> str | None:
    """What is wrong with KVM, if anything."""
    # Emulation goes first, so that a bad kernel raises instead of being held against KVM.
    started = time.monotonic()
    with boot(settings, emulated, image, kernel_image):
        emulated_seconds = time.monotonic() - started
    if settings.mode != "kvm":
        # A nested KVM can work and still be far slower than emulation. This limit follows the kernel and the load.
        limit = min(settings.boot_timeout, round(emulated_seconds + PROBE_MARGIN_SECONDS, 1))
        settings = settings.model_copy(update={"boot_timeout": limit})
    try:
        with boot(settings, kvm, image, kernel_image):
            return None
    except (KernelError, InfraError) as error:
        return f"a probe boot under KVM failed ({str(error).splitlines()[0].rstrip('.')})"
