"""Machine time per change of the prefilter's tiers beside the paper's way, and whether they miss what it keeps.

    python -m benchmarks.screening

It takes about an hour of CPU time and 15 GB. Start it again to resume, and remove its folder to measure afresh.
"""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from benchmarks.screening_changes import Change, draw_changes
from benchmarks.screening_paper import check_with_gdb, time_incremental_builds
from benchmarks.screening_record import Record
from benchmarks.screening_summary import summary
from benchmarks.screening_tiers import Tiers
from patchwatt.errors import PatchwattError, UsageError
from patchwatt.kinds import Kind
from patchwatt.locks import file_lock
from patchwatt.outcomes import Outcome
from patchwatt.settings import Settings, load_settings
from patchwatt.stack import postgres
from patchwatt.stages.context import open_context

SEED = 1
CHANGES, BULK_CHANGES, RECALL_CHANGES = 500, 1000, 40
TIMED_IN_BUILD, TIMED_OUTSIDE = 5, 4


def take_through_tiers(tiers: Tiers) -> list[str]:
    changes = tiers.changes.drawn[:CHANGES]
    with tiers.timing_database("once", "database"):
        tiers.prepare_base()
        tiers.run(changes, [Kind.SCREEN])
        tiers.run(changes, list(Kind))
    return [change.name for change in changes]


def screen_in_bulk(tiers: Tiers) -> list[str]:
    """The first of these jobs have been timed already, with the map as warm as now."""
    changes = tiers.changes.drawn[:BULK_CHANGES]
    tiers.run(changes, [Kind.SCREEN])
    return [change.name for change in changes]


def time_baselines(tiers: Tiers) -> dict[str, list[str]]:
    """Few changes are in the build and they cost far more, so each group is sampled apart."""
    groups = {
        "in the build": _checked_with_gdb(tiers, TIMED_IN_BUILD, in_build=True),
        "outside the build": _checked_with_gdb(tiers, TIMED_OUTSIDE, in_build=False),
    }
    time_incremental_builds(tiers, [change for group in groups.values() for change in group])
    return {name: [change.name for change in group] for name, group in groups.items()}


def check_recall(tiers: Tiers) -> list[str]:
    fixes = [fix for fix in tiers.changes.fixes if check_with_gdb(tiers, fix)]
    return [change.name for change in (*fixes, *_checked_with_gdb(tiers, RECALL_CHANGES, in_build=True))]


def _checked_with_gdb(tiers: Tiers, how_many: int, *, in_build: bool) -> list[Change]:
    """The first of the draw that compile."""

    def qualifies(change: Change) -> bool:
        tiers.run([change], [Kind.SCREEN])
        is_outside = tiers.record.entry("changes", change.name).get("outcome") == Outcome.NOT_IN_BUILD
        return is_outside != in_build and check_with_gdb(tiers, change)

    return list(islice(filter(qualifies, tiers.changes.drawn), how_many))


PHASES: dict[str, Callable[[Tiers], object]] = {
    "tiers": take_through_tiers,
    "bulk": screen_in_bulk,
    "baselines": time_baselines,
    "recall": check_recall,
}


def measure(folder: Path, source: Path | None, settings: Settings, record: Record) -> None:
    finished = record.entry("phases")
    if finished.keys() >= PHASES.keys():
        return
    changes = draw_changes(folder, source, SEED)
    with open_context(settings) as context:
        tiers = Tiers(context, record, changes)
        for name, phase in PHASES.items():
            if name not in finished:
                logging.getLogger("screening").info("phase: %s", name)
                finished[name] = phase(tiers)
                record.save()


def main(folder: Path, source: Path | None) -> None:
    # A home, a database and a compiler cache of its own.
    os.environ["PATCHWATT_HOME"] = str(folder / "home")
    for name in ("PATCHWATT_DATABASE_URL", "CCACHE_DIR"):
        os.environ.pop(name, None)
    settings = load_settings()
    with file_lock(folder / "lock", on_wait=lambda: sys.exit(f"The benchmark is already running in {folder}.")):
        record = Record(folder / "results.json")
        setup = settings.model_dump(mode="json", include={"config", "benchmarks", "threshold", "audit_pct"})
        if record.results.setdefault("setup", {"seed": SEED, **setup}) != {"seed": SEED, **setup}:
            raise UsageError(f"{folder} was begun with {record.results['setup']}. Use those, or another --folder.")
        try:
            measure(folder, source, settings, record)
        finally:
            record.save()
            postgres.stop(settings)
            print(*summary(record.results), f"\nAll figures: {record.file}", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="where to work (default: `screening` in patchwatt's home)")
    parser.add_argument("--source", type=Path, help="a folder with Linux 6.1.170 and 6.1.176, instead of a download")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("screening").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main((arguments.folder or Settings().home / "screening").absolute(), arguments.source)
    except PatchwattError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. Start it again to resume.")
