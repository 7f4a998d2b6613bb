"""All checks of a machine. They change none of its settings."""

from collections.abc import Callable, Mapping

from patchwatt.doctor import circumstances, instruments, kvm, native, processor
from patchwatt.doctor.finding import Answer, Finding, Status
from patchwatt.errors import InfraError, UsageError
from patchwatt.host.access import Host
from patchwatt.machines.claim import lock_of
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings

Checks = Mapping[str, Callable[[Host, Settings], Answer]]

READINGS: Checks = {
    "isolation": processor.isolation,
    "smt": processor.smt,
    "hybrid cores": processor.hybrid_cores,
    "governor": processor.governor,
    "turbo": processor.turbo,
    "temperature": circumstances.temperature,
    "battery": circumstances.battery,
    "swap": circumstances.swap,
    "timers": circumstances.timers,
    "disk": circumstances.disk,
    "nmi watchdog": instruments.nmi_watchdog,
}

TRIALS: Checks = {
    "load": circumstances.load,
    "meter": instruments.meter,
    "energy filtering": instruments.filtering,
    "counters": instruments.counters,
}


def examine(host: Host, settings: Settings) -> list[Finding]:
    """What can be read off the machine, in milliseconds."""
    return _findings(READINGS, host, settings, silent)


def try_out(host: Host, settings: Settings, progress: Progress = silent) -> list[Finding]:
    """What has to be tried. It takes seconds and loads the machine, so it waits for a measurement to end."""
    booting: Checks = {"native mode": native.native_mode} if settings.mode == "native" else {"kvm": kvm.kvm}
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
