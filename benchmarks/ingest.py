"""Time and memory of `patchwatt ingest` on the kernel CNA's feed, and on ten times as many records.

    python benchmarks/ingest.py VULNS.tar.xz

The archive holds cve/published and cve/rejected of the CNA's vulns repository. The baseline is what no reader can
avoid: unpacking the archive and parsing its JSON. The larger feed is the same records again under other CVE ids.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from patchwatt.base.settings import Settings
from patchwatt.pipeline.database import postgres
from patchwatt.pipeline.database.connection import connect

TABLES = ("feed_records", "cves")
# The command reports its own peak, because getrusage would count what it inherited from this process.
WITH_PEAK_MEMORY = """
import atexit, runpy
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM"))))
runpy.run_module("patchwatt", run_name="__main__")
"""


def members(archive: Path) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            if file := tar.extractfile(member) if member.isfile() else None:
                yield member.name, file.read()


def repack(archive: Path, target: Path, copies: int) -> Path:
    """Both sizes are packed alike, so that their times compare."""
    with tarfile.open(target, "w:gz", compresslevel=1) as tar:
        for name, content in members(archive):
            cve = re.search(r"CVE-\d+-\d+", name)
            for copy in range(copies if cve else 1):
                old, new = (cve[0], f"{cve[0]}{copy:05}") if cve else ("", "")
                data = content.replace(old.encode(), new.encode())
                header = tarfile.TarInfo(name.replace(old, new))
                header.size = len(data)
                tar.addfile(header, BytesIO(data))
    return target


@contextmanager
def fresh_database() -> Iterator[tuple[Path, str]]:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(home=Path(folder))
        try:
            yield settings.home, postgres.database_url(settings)
        finally:
            postgres.stop(settings)


def ingest(label: str, feed: Path, home: Path, url: str) -> float:
    def row_versions() -> set[tuple[object, ...]]:
        with connect(url) as db:
            if not db.execute("select from pg_tables where tablename = 'cves'").rowcount:
                return set()
            query = " union all ".join(f"select tableoid, ctid::text, xmin::text from {table}" for table in TABLES)
            return {tuple(row.values()) for row in db.execute(query)}

    before, started = row_versions(), time.monotonic()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PATCHWATT_")}
    command = [sys.executable, "-c", WITH_PEAK_MEMORY, "ingest", str(feed), "--format", "json"]
    printed = subprocess.check_output(command, env=environment | {"PATCHWATT_HOME": str(home)}, text=True)
    seconds = time.monotonic() - started
    report, _, peak = printed.partition("VmHWM:")
    megabytes = int(peak.split()[0]) * 1024 / 1e6
    records, written = json.loads(report)[0]["records"], len(row_versions() - before)
    print(f"{label:<34}{seconds:7.1f} s {megabytes:6.0f} MB {records:8} records {written:8} rows written")
    return seconds


def main(archive: Path) -> None:
    started = time.monotonic()
    parsed = sum(bool(json.loads(content)) for name, content in members(archive) if name.endswith(".json"))
    print(f"{'baseline: unpack and parse':<34}{time.monotonic() - started:7.1f} s {'':9} {parsed:8} records")
    with fresh_database() as store:
        ingest("ingest", archive, *store)
        ingest("ingest again", archive, *store)
    seconds = {}
    for copies in (1, 10):
        with fresh_database() as (home, url):
            feed = repack(archive, home / "vulns.tar.gz", copies)
            seconds[copies] = ingest(f"ingest {copies} x, as gzip", feed, home, url)
            if copies == 1:
                with feed.open("ab") as file:
                    file.write(b"\0")  # gzip ignores it, but the file now has to be read
                ingest("again, the same in another file", feed, home, url)
    print(f"Ten times the records take {seconds[10] / seconds[1]:.1f} times as long.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
