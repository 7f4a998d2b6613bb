"""Checks of the energy meter and the performance counters."""

from patchwatt.doctor.finding import TUNE, Answer, Status
from patchwatt.host import state
from patchwatt.host.access import Host
from patchwatt.settings import Settings


def nmi_watchdog(host: Host, settings: Settings) -> Answer:
    if state.text_of(host, state.NMI_WATCHDOG) == "1":
        return Status.ADVICE, "on: it holds one of the performance counters", TUNE
    return Status.OK, "off"
