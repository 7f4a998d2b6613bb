"""Checks of the energy meter and the performance counters."""

import time
from collections.abc import Callable

from patchwatt.counters.perf import why_unavailable
from patchwatt.doctor.finding import SET_UP, TUNE, Answer, Status
from patchwatt.energy.meter import FILTERING, Meter, Reading, filtering_caveat, open_meter
from patchwatt.energy.msr import is_filtering, share_filtering_registers
from patchwatt.energy.sampler import AT_REST
from patchwatt.host import state
from patchwatt.host.access import Host
from patchwatt.host.cores import choose_cores
from patchwatt.host.topology import topology_of
from patchwatt.settings import Settings

SELF_TEST_SECONDS = 1.0
SELF_TEST_TRIES = 3
RISE = 1.05

_STOP_FILTERING = "turn SGX and energy filtering off in the firmware"
_ASK_AS_ROOT = f"only root can tell, so run `modprobe msr` and `patchwatt doctor` as root, or run {SET_UP}"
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


def why_energy_is_distrusted(host: Host, settings: Settings) -> str | None:
    """None if RAPL's joules may decide a verdict, or if there are none anyway."""
    with open_meter(settings, host, None) as instrument:
        if instrument.missing:
            return None
    if caveat := filtering_caveat(host, settings.home):
        return f"{caveat}: {_STOP_FILTERING if caveat is FILTERING else _ASK_AS_ROOT}"
    for _ in range(SELF_TEST_TRIES):  # A burst of other work in the second of rest is no fault of the meter.
        answer = meter(host, settings)
        if answer[0] is not Status.PROBLEM:
            return None
    return f"the meter failed its self-test ({answer[1]}): see `patchwatt doctor`"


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
    share_filtering_registers(host)
    is_on = is_filtering(host, settings.home)
    if is_on is None:
        return Status.UNKNOWN, "it may be on, so runs get no energy", f"{_ASK_AS_ROOT.capitalize()}."
    if is_on:
        return (
            Status.PROBLEM,
            "on: it blurs readings by up to half, so runs get none",
            f"Reboot, and {_STOP_FILTERING}.",
        )
    return Status.OK, "off"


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
