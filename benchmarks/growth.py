"""Whether work grows with the job or with the database: one analyze job, and an export, at two sizes.

    python -m benchmarks.growth [--comparisons N ...]

The comparisons are made up, and all in one family. Each has time and energy on 7 benchmarks, and a fifth cost 5 %.
The baseline is the first size. CPU time includes the server's.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import cast

import psutil

from benchmarks.analyze import BENCHMARKS, fill_database, timed
from patchwatt.base.settings import load_settings
from patchwatt.pipeline.context import Context, open_context
from patchwatt.pipeline.database import postgres
from patchwatt.pipeline.database.connection import one
from patchwatt.pipeline.database.jobs import Job
from patchwatt.pipeline.jobs import analyze

PAIRS = 6
JOBS = 15


def one_job(context: Context, number: int) -> tuple[float, float]:
    """CPU seconds, and bytes of write-ahead log."""
    db = context.db
    server = psutil.Process(db.info.backend_pid)

    def used() -> tuple[float, float]:
        written = one(db, "select pg_current_wal_lsn() - '0/0' as bytes")["bytes"]
        return time.process_time() + sum(server.cpu_times()[:2]), float(written)

    before = used()
    with db.transaction():
        analyze.run(context, cast(Job, SimpleNamespace(comparison_id=f"{number:064}"))).save()
    after = used()
    return after[0] - before[0], after[1] - before[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--comparisons", type=int, nargs="+", default=[100, 10_000])
    with tempfile.TemporaryDirectory() as home:
        os.environ["PATCHWATT_HOME"] = home
        os.environ.pop("PATCHWATT_DATABASE_URL", None)
        try:
            for size in sorted(parser.parse_args().comparisons):
                fill_database(samples := size * BENCHMARKS * 2 * PAIRS, PAIRS)
                timed("all verdicts, from nothing", home, "-m", "patchwatt", "export", "verdicts")
                with open_context(load_settings()) as context:
                    context.db.execute("vacuum analyze verdicts")
                    seconds, written = map(median, zip(*(one_job(context, 1 + n) for n in range(JOBS)), strict=True))
                print(f"One analyze job among {size} comparisons: {seconds:.2f} CPU s, {written / 1e3:.0f} kB of WAL")
                timed(f"JSON of {samples} samples", home, "-m", "patchwatt", "export", "--format", "json")
        finally:
            postgres.Server(Path(home)).stop()


if __name__ == "__main__":
    main()
