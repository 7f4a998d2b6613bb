"""Checks of the guest's core and its clock."""

from patchwatt.doctor.finding import SET_UP, TUNE, Answer, Status
from patchwatt.host import state
from patchwatt.host.access import Host
from patchwatt.host.cores import choose_cores
from patchwatt.host.topology import CPUS, cpu_list, parse_cpus, topology_of
from patchwatt.settings import Settings

_NO_CONTROL = "this kernel does not control the CPU's clock"


def isolation(host: Host, settings: Settings) -> Answer:
    cores = choose_cores(host, settings)
    if cores.guest is None:
        return Status.ADVICE, "too few CPUs to give the guest its own", "Measure on a machine with more cores."
    core = cores.siblings | {cores.guest}
    places = f"guest on CPU {cores.guest}"
    if cores.others:
        places += f", sampler on {cores.sampler}, the rest on {cpu_list(cores.others)}"
    options = " ".join(f"{option}={cpu_list(core)}" for option in ("isolcpus", "nohz_full", "rcu_nocbs"))
    cure = f"Boot with {options}, or run {SET_UP}."
    if not cores.is_isolated:
        return Status.ADVICE, f"{places}; other tasks may run on the guest's core", cure
    if settings.mode != "native" and cores.guest not in parse_cpus(state.text_of(host, f"{CPUS}/nohz_full")):
        return Status.ADVICE, f"{places}; the guest's core is isolated, but the timer's tick interrupts it", cure
    return Status.OK, places


def smt(host: Host, settings: Settings) -> Answer:
    cores, topology = choose_cores(host, settings), topology_of(host)
    if not topology.threads:
        return Status.UNKNOWN, "/sys does not describe the CPUs"
    if all(len(core) == 1 for core in topology.threads.values()):
        return Status.OK, "off"
    cure = "Isolate all CPUs of the guest's core, or turn SMT off in the firmware."
    if cores.guest is None:
        return Status.ADVICE, "on, and other tasks may share the guest's core", cure
    if open_to_tasks := cores.siblings - topology.isolated:
        return Status.ADVICE, f"on, and tasks on CPU {cpu_list(open_to_tasks)} share the guest's core", cure
    return Status.OK, "on, and no task shares the guest's core"


def hybrid_cores(host: Host, settings: Settings) -> Answer:
    small, guest = topology_of(host).efficiency, choose_cores(host, settings).guest
    if not small:
        return Status.OK, "all cores are alike"
    kinds = f"CPUs {cpu_list(small)} are efficiency cores"
    if guest is None or guest in small:
        return Status.ADVICE, f"{kinds}, and the guest may run on one", "Set guest_core to a performance core."
    cure = "Read results as those of a performance core. Top-Down's Skylake events do not apply."
    return Status.ADVICE, f"{kinds}; the guest is kept off them", cure


def governor(host: Host, settings: Settings) -> Answer:
    names = set(state.governors(host).values())
    if not names:
        return Status.UNKNOWN, _NO_CONTROL
    if names == {state.STEADY_GOVERNOR}:
        return Status.OK, state.STEADY_GOVERNOR
    return Status.ADVICE, f"{', '.join(sorted(names))}: the clock follows the load", TUNE


def turbo(host: Host, settings: Settings) -> Answer:
    is_on = state.is_turbo_on(host)
    if is_on is None:
        return Status.UNKNOWN, "this kernel has no switch for it", "If the CPU has turbo, turn it off in the firmware."
    return (Status.ADVICE, "on: the clock follows the temperature", TUNE) if is_on else (Status.OK, "off")
