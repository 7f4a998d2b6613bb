"""Checks of what else goes on in the machine."""

import time

from patchwatt.doctor.finding import TUNE, Answer, Status
from patchwatt.doctor.switches import background_units
from patchwatt.files import nearest_existing
from patchwatt.host import state
from patchwatt.host.access import Host
from patchwatt.host.activity import activity_between, read_counters
from patchwatt.host.cooling import hottest, package_sensors
from patchwatt.host.disturbance import ISOLATED
from patchwatt.host.topology import CPUS
from patchwatt.settings import Settings

LOAD_SECONDS = 0.5
WARM_CELSIUS = 70
FREE_GB = 5


def temperature(host: Host, settings: Settings) -> Answer:
    celsius = hottest(host, package_sensors(host))
    if celsius is None:
        return Status.UNKNOWN, "no package sensor, so runs get no cool-down", "On bare metal, load coretemp or k10temp."
    cure = "Let it idle, and check its fan and vents."
    if any(count not in (None, "0") for count in host.read(f"{CPUS}/cpu*/thermal_throttle/*_throttle_count").values()):
        return Status.ADVICE, f"{celsius:.0f} °C, and the CPU has throttled since it booted", cure
    return (Status.ADVICE, f"{celsius:.0f} °C", cure) if celsius >= WARM_CELSIUS else (Status.OK, f"{celsius:.0f} °C")


def load(host: Host, settings: Settings) -> Answer:
    before = read_counters(host, None, ())
    time.sleep(LOAD_SECONDS)
    activity = activity_between(before, read_counters(host, None, ()))
    if not activity.awake:
        return Status.UNKNOWN, "/proc/stat does not move"
    cpus = max(sum(activity.busy.values()) - activity.own, 0) / activity.awake
    detail = f"{cpus:.1f} of {len(activity.busy)} CPUs busy"
    if cpus > ISOLATED.foreign_cpus:
        return Status.ADVICE, detail, "Stop what `top` shows. Its energy would count as the guest's."
    return Status.OK, detail


def swap(host: Host, settings: Settings) -> Answer:
    areas = state.swap_areas(host)
    return (Status.ADVICE, f"on: {', '.join(areas)}", TUNE) if areas else (Status.OK, "off")


def timers(host: Host, settings: Settings) -> Answer:
    units = background_units(host)
    if units is None:
        return Status.UNKNOWN, "systemd does not answer", "Stop cron and other scheduled work yourself."
    return (Status.ADVICE, f"may start work: {', '.join(units)}", TUNE) if units else (Status.OK, "none")


def battery(host: Host, settings: Settings) -> Answer:
    is_in_use = state.is_on_battery(host)
    if is_in_use:
        return Status.ADVICE, "on battery: the firmware may lower the power limits", "Plug it in."
    return Status.OK, "none" if is_in_use is None else "on mains power"


def disk(host: Host, settings: Settings) -> Answer:
    home = nearest_existing(settings.home)
    done = host.run(["df", "--block-size=1", "--output=avail", "." if settings.ssh else str(home)])
    if done.status:
        return Status.UNKNOWN, done.complaint.strip()
    free_gb = int(done.output.split()[-1]) / 1e9
    detail = f"{free_gb:.1f} GB free in {'the home folder there' if settings.ssh else home}"
    if free_gb < FREE_GB:
        return Status.ADVICE, detail, f"Free {FREE_GB} GB for kernels and guest images."
    return Status.OK, detail
