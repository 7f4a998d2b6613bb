"""kexec resets no CPU, so a kernel can inherit speculation controls that it never asked for and does not report.

Linux clears them at boot only since commit 0125acda7d76, and only those that it knows. A release's name does not tell.
"""

import re
from pathlib import Path

from patchwatt.energy.counter import NotMeasured
from patchwatt.energy.msr import device_of, read_registers
from patchwatt.errors import UsageError
from patchwatt.host.access import Host

FLAGS = frozenset({"ibrs", "stibp", "ssbd"})
"""A CPU with one of these has the register."""

_SPEC_CTRL = 0x48
# Each control's bit, and how the vulnerability files show that the kernel has set it.
_CONTROLS = {
    "IBRS": (0, r"(?<!PBRSB-e)IBRS(?!_FW)"),
    "STIBP": (1, r"STIBP(?!: (conditional|disabled))"),
    "SSBD": (2, r"(?m)Store Bypass disabled$"),
    "RRSBA_DIS_S": (6, r"(?i)retpoline"),
    "BHI_DIS_S": (10, r"BHI_DIS_S"),
}
_USE_GRUB = 'Set native_boot to "grub", which starts each kernel on a CPU that the firmware has reset'


def refuse_inherited_controls(host: Host, home: Path, cpu: int) -> None:
    """Call it while the kernel that kexec started is idle."""
    host.run(["modprobe", "msr"])
    try:
        (value,) = read_registers(host, home, device_of(host, cpu), _SPEC_CTRL)
    except NotMeasured:
        value = None
    if value is None:
        raise UsageError(f"kexec may have left IBRS on, and this kernel lacks CONFIG_X86_MSR to tell. {_USE_GRUB}.")
    reported = "\n".join(filter(None, host.read("/sys/devices/system/cpu/vulnerabilities/*").values()))
    if left_on := [
        name for name, (bit, shown) in _CONTROLS.items() if value >> bit & 1 and not re.search(shown, reported)
    ]:
        raise UsageError(f"kexec left {' and '.join(left_on)} on, which this kernel did not ask for. {_USE_GRUB}.")
