"""The benchmark's phases. Each returns the changes that its figures are about."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from benchmarks.screening.bulk import screen_as_cves
from benchmarks.screening.changes import Change
from benchmarks.screening.paper import time_builds, time_gdb
from benchmarks.screening.recall import check_with_gdb
from benchmarks.screening.tiers import Tiers
from patchwatt.pipeline.kinds import Kind


@dataclass(frozen=True)
class Sizes:
    tiers: int = 500
    bulk: int = 1000
    timed_in_build: int = 5
    timed_outside: int = 4
    recall: int = 40


def take_through_tiers(tiers: Tiers, sizes: Sizes) -> list[str]:
    changes = tiers.changes.drawn[: sizes.tiers]
    with tiers.record.timing_database(tiers.context.db, "once", "database"):
        tiers.prepare_base()
        tiers.run(changes, [Kind.SCREEN])
        tiers.run(changes, list(Kind))
    tiers.record.entry("in the build").update({change.name: tiers.is_in_build(change) for change in changes})
    return [change.name for change in changes]


def screen_in_bulk(tiers: Tiers, sizes: Sizes) -> list[str]:
    changes = tiers.changes.drawn[: sizes.bulk]
    tiers.prepare_base()
    screen_as_cves(tiers, changes)
    return [change.name for change in changes]


def time_baselines(tiers: Tiers, sizes: Sizes) -> dict[str, list[str]]:
    """Few changes are in the build and they cost far more, so each group is sampled apart."""
    groups = {
        "in the build": list(islice(_compiling(tiers, in_build=True), sizes.timed_in_build)),
        "outside the build": list(islice(_compiling(tiers, in_build=False), sizes.timed_outside)),
    }
    sample = [change for group in groups.values() for change in group]
    time_builds(tiers, sample)
    time_gdb(tiers, sample)
    return {name: [change.name for change in group] for name, group in groups.items()}


def check_recall(tiers: Tiers, sizes: Sizes) -> list[str]:
    def changes() -> Iterator[Change]:
        yield from filter(tiers.compiles, tiers.changes.fixes)
        yield from islice(_compiling(tiers, in_build=True), sizes.recall)

    return check_with_gdb(tiers, changes())


def _compiling(tiers: Tiers, *, in_build: bool) -> Iterator[Change]:
    """In the order of the draw. A change outside the build is not compiled."""
    for change in tiers.changes.drawn:
        if tiers.is_in_build(change) == in_build and (not in_build or tiers.compiles(change)):
            yield change


PHASES: dict[str, Callable[[Tiers, Sizes], object]] = {
    "tiers": take_through_tiers,
    "bulk": screen_in_bulk,
    "baselines": time_baselines,
    "recall": check_recall,
}


def run_phases(tiers: Tiers, names: Collection[str], sizes: Sizes) -> None:
    for name in names:
        logging.getLogger("screening").info("phase: %s", name)
        tiers.record.entry("phases")[name] = PHASES[name](tiers, sizes)
        tiers.record.save()
