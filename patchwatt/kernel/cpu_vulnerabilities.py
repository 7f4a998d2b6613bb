"""CVEs whose cost lies in a mitigation that boot options and the CPU turn on. Their commit may only add a flag."""

import re
from collections.abc import Iterable

# Older ones by name, since feeds often give just the first, preparatory commit of their series.
KNOWN = {
    "Spectre variant 1": ("CVE-2017-5753", "CVE-2019-1125"),
    "Spectre variant 2": ("CVE-2017-5715", "CVE-2021-26401", "CVE-2022-26373", "CVE-2022-27672"),
    "Meltdown": ("CVE-2017-5754",),
    "Speculative Store Bypass": ("CVE-2018-3639",),
    "L1 Terminal Fault": ("CVE-2018-3615", "CVE-2018-3620", "CVE-2018-3646"),
    "Microarchitectural Data Sampling": ("CVE-2018-12126", "CVE-2018-12127", "CVE-2018-12130", "CVE-2019-11091"),
    "iTLB multihit": ("CVE-2018-12207",),
    "TSX Asynchronous Abort": ("CVE-2019-11135",),
    "Special Register Buffer Data Sampling": ("CVE-2020-0543",),
    "Snoop-assisted L1D sampling": ("CVE-2020-0550",),
    "Branch History Injection": ("CVE-2022-0001", "CVE-2022-0002", "CVE-2024-2201"),
    "MMIO Stale Data": ("CVE-2022-21123", "CVE-2022-21125", "CVE-2022-21166"),
    "Retbleed": ("CVE-2022-23816", "CVE-2022-29900", "CVE-2022-29901"),
    "Gather Data Sampling": ("CVE-2022-40982",),
    "Speculative Return Stack Overflow": ("CVE-2023-20569",),
    "Register File Data Sampling": ("CVE-2023-28746",),
    "Indirect Target Selection": ("CVE-2024-28956",),
    "Transient Scheduler Attacks": ("CVE-2024-36350", "CVE-2024-36357"),
    "VMSCAPE": ("CVE-2025-40300",),
}

_MITIGATION_FILE = re.compile(
    r"arch/x86/kernel/cpu/bugs\.c|arch/x86/include/asm/cpufeatures\.h|Documentation/admin-guide/hw-vuln/.*"
)
_CURE = "One commit says little about its cost: compare its boot option off and on, on an affected CPU."


def why_sweep(cve: str, changed_files: Iterable[str]) -> str | None:
    if name := next((name for name, cves in KNOWN.items() if cve in cves), None):
        return f"It is the CPU vulnerability {name}. {_CURE}"
    if file := next(filter(_MITIGATION_FILE.fullmatch, changed_files), None):
        return f"It changes {file}, so it concerns a CPU mitigation or feature. {_CURE}"
    return None
