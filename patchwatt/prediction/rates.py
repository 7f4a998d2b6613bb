"""The model's inputs."""

from collections.abc import Iterable, Mapping

from patchwatt.counters.events import CONTEXT_SWITCHES, SYSTEM_CALLS

RATES = {
    "instructions_per_cycle": ("instructions", 1),
    "branches_per_cycle": ("branches", 1),
    "syscalls_per_million_cycles": (SYSTEM_CALLS, 1e6),
    "context_switches_per_million_cycles": (CONTEXT_SWITCHES, 1e6),
}
"""Each with its event, and the cycles that it is per."""


def rates_of(runs: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each event over the cycles of the runs that counted it. One that none counted is absent."""
    timed = [run for run in runs if run.get("cycles")]
    return {
        name: per * sum(run[event] for run in counted) / sum(run["cycles"] for run in counted)
        for name, (event, per) in RATES.items()
        if (counted := [run for run in timed if event in run])
    }
