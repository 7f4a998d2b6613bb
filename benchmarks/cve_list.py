"""CPU time and memory of `patchwatt cves` with the kernel CNA's feed, and with ten times as many CVEs.

    python -m benchmarks.cve_list VULNS.tar.xz

The baseline fetches the same records at once, and prints nothing. Neither figure includes the database server.
"""

import os
import resource
import subprocess
import sys
from pathlib import Path

from benchmarks.ingest import WITH_PEAK_MEMORY, fresh_database
from patchwatt.pipeline.database.connection import connect, one

BASELINE = """
import psycopg, sys
psycopg.connect(sys.stdin.read()).execute("select record from cves").fetchall()
print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
NINE_COPIES = """
insert into cves select id || '0000' || n, state, title, fixed_in, files, record from cves, generate_series(1, 9) n
"""


def run(label: str, home: Path, *arguments: str, given: str = "") -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PATCHWATT_")}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.check_output(
        [sys.executable, "-c", *arguments], input=given, env=environment | {"PATCHWATT_HOME": str(home)}, text=True
    )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"{label:<34}{seconds:6.1f} CPU s {int(printed.split()[-2]) * 1024 / 1e6:6.0f} MB", flush=True)


def main(archive: str) -> None:
    with fresh_database() as (home, url), connect(url) as db:
        run("ingest", home, WITH_PEAK_MEMORY, "ingest", archive)
        for is_copied in (False, True):
            if is_copied:
                db.execute(NINE_COPIES)
            db.execute("analyze cves")
            print(f"{one(db, 'select count(*) from cves')['count']} CVEs")
            run("baseline", home, BASELINE, given=url)
            for words in ("cves", "cves --format json", "cves --range 6.1.."):
                run(words, home, WITH_PEAK_MEMORY, *words.split())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
