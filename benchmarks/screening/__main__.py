"""Machine time per change of the prefilter's tiers beside the paper's way, and whether they miss what it keeps.

    python -m benchmarks.screening

It takes about an hour of CPU time and 15 GB. Start it again to resume, and remove its folder to measure afresh.
"""

import argparse
import logging
import os
import signal
import sys
from pathlib import Path

from benchmarks.screening.changes import draw_changes
from benchmarks.screening.phases import PHASES, Sizes, run_phases
from benchmarks.screening.record import Record
from benchmarks.screening.summary import summary
from benchmarks.screening.tiers import Tiers
from patchwatt.base.errors import PatchwattError, UsageError
from patchwatt.base.files import file_lock
from patchwatt.base.settings import Settings, load_settings
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.database import postgres

SEED = 1
BENCHMARKS = "fork,pthread,pipe,sock,udp,context,cpu"


def measure(folder: Path, source: Path | None, only: str | None, settings: Settings, record: Record) -> None:
    if phases := [only] if only else [name for name in PHASES if name not in record.entry("phases")]:
        changes = draw_changes(folder, source, SEED)
        with open_context(settings) as context:
            run_phases(Tiers(context, record, changes), phases, Sizes())


def main(folder: Path, source: Path | None, only: str | None) -> None:
    # A home, a database and a compiler cache of its own.
    os.environ["PATCHWATT_HOME"] = str(folder / "home")
    os.environ.setdefault("PATCHWATT_BENCHMARKS", BENCHMARKS)
    for name in ("PATCHWATT_DATABASE_URL", "CCACHE_DIR"):
        os.environ.pop(name, None)
    settings = load_settings()
    with file_lock(folder / "lock", on_wait=lambda: sys.exit(f"The benchmark is already running in {folder}.")):
        record = Record(folder / "results.json")
        setup = settings.model_dump(mode="json", include={"config", "benchmarks", "threshold", "audit_pct"})
        if record.results.setdefault("setup", {"seed": SEED, **setup}) != {"seed": SEED, **setup}:
            raise UsageError(f"{folder} was begun with {record.results['setup']}. Use those, or another --folder.")
        try:
            measure(folder, source, only, settings, record)
        finally:
            record.save()
            postgres.stop(settings)
            print(*summary(record.results), f"\nAll figures: {record.file}", sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="where to work (default: `screening` in patchwatt's home)")
    parser.add_argument("--source", type=Path, help="a folder with Linux 6.1.170 and 6.1.176, instead of a download")
    parser.add_argument("--only", choices=PHASES, help="run this phase alone; `bulk` is then timed afresh")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("screening").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main((arguments.folder or Settings().home / "screening").absolute(), arguments.source, arguments.only)
    except PatchwattError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. Start it again to resume.")
