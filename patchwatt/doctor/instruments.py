"""Checks of the energy meter and the performance counters."""

import time
from collections.abc import Callable

from patchwatt.counters.perf import why_unavailable
from patchwatt.doctor.finding import SET_UP, TUNE, Answer, Status
from patchwatt.energy.meter import Meter, Reading, open_meter
from patchwatt.energy.msr import is_filtering
from patchwatt.energy.sampler import AT_REST
from patchwatt.host import state
from patchwatt.host.access import Host
from patchwatt.host.cores import choose_cores
from patchwatt.host.topology import topology_of
from patchwatt.settings import Settings

SELF_TEST_SECONDS = 1.0
RISE = 1.05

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
    is_on = is_filtering(host, settings.home)
    cure = "turn SGX and energy filtering off in the firmware."
    if is_on is None:
        return Status.UNKNOWN, "the CPU does not tell us", f"Ask as root after `modprobe msr`. To be sure, {cure}"
    return (
        (Status.PROBLEM, "on: readings are blurred by up to half", f"Reboot, and {cure}")
        if is_on
        else (Status.OK, "off")
    )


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
