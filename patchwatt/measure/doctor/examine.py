"""The checks that read a machine, in milliseconds. They change none of its settings."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.files import nearest_existing
from patchwatt.base.host import state
from patchwatt.base.host.access import Host
from patchwatt.base.host.cpus import CPUS, Cores, choose_cores, cpu_list, parse_cpus, topology_of
from patchwatt.base.host.disturbance import ISOLATED, watch
from patchwatt.base.progress import Progress, silent
from patchwatt.base.settings import MachineSettings
from patchwatt.measure.doctor.tuning import background_units

TUNE = "Run `patchwatt doctor --tune` as root."
SET_UP = "workers/measure/setup"

LOAD_SECONDS = 0.5
WARM_CELSIUS = 70
FREE_GB = 5


class Status(StrEnum):
    OK = "ok"
    ADVICE = "advice"
    """Results will be noisier than they need be."""
    PROBLEM = "problem"
    """Something cannot be measured, or not truly."""
    UNKNOWN = "unknown"


Answer = tuple[Status, str] | tuple[Status, str, str]
"""Of a check: the status, the detail and any remedy."""
Check = Callable[[Host, MachineSettings], Answer]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    cure: str | None = None
    """The remedy, under the key that scripts read."""


def cores_of(host: Host, settings: MachineSettings) -> Cores:
    return choose_cores(host, settings.guest_core, settings.sampler_core)


def isolation(host: Host, settings: MachineSettings) -> Answer:
    cores = cores_of(host, settings)
    if cores.guest is None:
        return Status.ADVICE, "too few CPUs to give the guest its own", "Measure on a machine with more cores."
    core = cores.siblings | {cores.guest}
    places = f"guest on CPU {cores.guest}"
    if cores.others:
        places += f", sampler on {cores.sampler}, the rest on {cpu_list(cores.others)}"
    options = " ".join(f"{option}={cpu_list(core)}" for option in ("isolcpus", "nohz_full", "rcu_nocbs"))
    remedy = f"Boot with {options}, or run {SET_UP}."
    if not cores.is_isolated:
        return Status.ADVICE, f"{places}; other tasks may run on the guest's core", remedy
    if settings.mode != "native" and cores.guest not in parse_cpus(host.text_of(f"{CPUS}/nohz_full")):
        return Status.ADVICE, f"{places}; the guest's core is isolated, but the timer's tick interrupts it", remedy
    return Status.OK, places


def smt(host: Host, settings: MachineSettings) -> Answer:
    cores, topology = cores_of(host, settings), topology_of(host)
    if not topology.threads:
        return Status.UNKNOWN, "/sys does not describe the CPUs"
    if all(len(core) == 1 for core in topology.threads.values()):
        return Status.OK, "off"
    remedy = "Isolate all CPUs of the guest's core, or turn SMT off in the firmware."
    if cores.guest is None:
        return Status.ADVICE, "on, and other tasks may share the guest's core", remedy
    if open_to_tasks := cores.siblings - topology.isolated:
        return Status.ADVICE, f"on, and tasks on CPU {cpu_list(open_to_tasks)} share the guest's core", remedy
    return Status.OK, "on, and no task shares the guest's core"


def hybrid_cores(host: Host, settings: MachineSettings) -> Answer:
    small, guest = topology_of(host).efficiency, cores_of(host, settings).guest
    if not small:
        return Status.OK, "all cores are alike"
    kinds = f"CPUs {cpu_list(small)} are efficiency cores"
    if guest is None or guest in small:
        return Status.ADVICE, f"{kinds}, and the guest may run on one", "Set guest_core to a performance core."
    remedy = "Read results as those of a performance core. Top-Down's Skylake events do not apply."
    return Status.ADVICE, f"{kinds}; the guest is kept off them", remedy


def governor(host: Host, settings: MachineSettings) -> Answer:
    names = set(state.governors(host).values())
    if not names:
        return Status.UNKNOWN, "this kernel does not control the CPU's clock"
    if names == {state.STEADY_GOVERNOR}:
        return Status.OK, state.STEADY_GOVERNOR
    return Status.ADVICE, f"{', '.join(sorted(names))}: the clock follows the load", TUNE


def turbo(host: Host, settings: MachineSettings) -> Answer:
    is_on = state.is_turbo_on(host)
    if is_on is None:
        return Status.UNKNOWN, "this kernel has no switch for it", "If the CPU has turbo, turn it off in the firmware."
    return (Status.ADVICE, "on: the clock follows the temperature", TUNE) if is_on else (Status.OK, "off")


def temperature(host: Host, settings: MachineSettings) -> Answer:
    celsius = state.hottest(host, state.package_sensors(host))
    if celsius is None:
        return Status.UNKNOWN, "no package sensor, so runs get no cool-down", "On bare metal, load coretemp or k10temp."
    remedy = "Let it idle, and check its fan and vents."
    if any(count not in (None, "0") for count in host.read(f"{CPUS}/cpu*/thermal_throttle/*_throttle_count").values()):
        return Status.ADVICE, f"{celsius:.0f} °C, and the CPU has throttled since it booted", remedy
    return (Status.ADVICE, f"{celsius:.0f} °C", remedy) if celsius >= WARM_CELSIUS else (Status.OK, f"{celsius:.0f} °C")


def load(host: Host, settings: MachineSettings) -> Answer:
    watching = watch(host, Cores(), None)
    time.sleep(LOAD_SECONDS)
    activity = watching()
    if not activity.awake:
        return Status.UNKNOWN, "/proc/stat does not move"
    cpus = max(activity.foreign_time()[0], 0) / activity.awake
    detail = f"{cpus:.1f} of {len(activity.spent)} CPUs busy"
    if cpus > ISOLATED.foreign_cpus:
        return Status.ADVICE, detail, "Stop what `top` shows. Its energy would count as the guest's."
    return Status.OK, detail


def swap(host: Host, settings: MachineSettings) -> Answer:
    areas = state.swap_areas(host)
    return (Status.ADVICE, f"on: {', '.join(areas)}", TUNE) if areas else (Status.OK, "off")


def timers(host: Host, settings: MachineSettings) -> Answer:
    units = background_units(host)
    if units is None:
        return Status.UNKNOWN, "systemd does not answer", "Stop cron and other scheduled work yourself."
    return (Status.ADVICE, f"may start work: {', '.join(units)}", TUNE) if units else (Status.OK, "none")


def battery(host: Host, settings: MachineSettings) -> Answer:
    is_in_use = state.is_on_battery(host)
    if is_in_use:
        return Status.ADVICE, "on battery: the firmware may lower the power limits", "Plug it in."
    return Status.OK, "none" if is_in_use is None else "on mains power"


def disk(host: Host, settings: MachineSettings) -> Answer:
    home = nearest_existing(settings.home)
    done = host.run(["df", "--block-size=1", "--output=avail", "." if settings.ssh else str(home)])
    if done.status:
        return Status.UNKNOWN, done.complaint.strip()
    free_gb = int(done.output.split()[-1]) / 1e9
    detail = f"{free_gb:.1f} GB free in {'the home folder there' if settings.ssh else home}"
    if free_gb < FREE_GB:
        return Status.ADVICE, detail, f"Free {FREE_GB} GB for kernels and guest images."
    return Status.OK, detail


def nmi_watchdog(host: Host, settings: MachineSettings) -> Answer:
    if host.text_of(state.NMI_WATCHDOG) == "1":
        return Status.ADVICE, "on: it holds one of the performance counters", TUNE
    return Status.OK, "off"


def examine(host: Host, settings: MachineSettings) -> list[Finding]:
    checks = (isolation, smt, hybrid_cores, governor, turbo, temperature, battery, swap, timers, disk, nmi_watchdog)
    return findings_of(checks, host, settings)


def findings_of(
    checks: Iterable[Check], host: Host, settings: MachineSettings, progress: Progress = silent
) -> list[Finding]:
    """The report calls each check by its function's name."""
    findings = []
    for check in checks:
        name = check.__name__.replace("_", " ")
        progress(f"checking {name}")
        try:
            findings.append(Finding(name, *check(host, settings)))
        except UsageError as error:
            findings.append(Finding(name, Status.PROBLEM, str(error), f"Correct the setting; see {settings.file}."))
        except InfraError as error:
            findings.append(Finding(name, Status.UNKNOWN, str(error)))
    return findings
