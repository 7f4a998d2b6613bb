"""The screening benchmark's clock, and its results, which are saved as they come."""

import json
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from patchwatt.base.files import atomically
from patchwatt.pipeline.database.connection import Database

Entry = dict[str, Any]
SAVE_EVERY_SECONDS = 5


class Record:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.results: Entry = json.loads(file.read_text()) if file.exists() else {}
        self._saved_at = 0.0

    def entry(self, *keys: str) -> Entry:
        found = self.results
        for key in keys:
            found = found.setdefault(key, {})
        return found

    def save(self) -> None:
        with atomically(self.file) as partial:
            partial.write_text(json.dumps(self.results, indent=1))
        self._saved_at = time.monotonic()

    @contextmanager
    def timing(self, *keys: str) -> Iterator[None]:
        """Adds the block's seconds to an entry, also if it is interrupted: its work is kept for the next start."""
        cpu, wall = _cpu_seconds(), time.monotonic()
        try:
            yield
        finally:
            entry = self.entry(*keys)
            entry["cpu"] = entry.get("cpu", 0) + _cpu_seconds() - cpu
            entry["wall"] = entry.get("wall", 0) + time.monotonic() - wall
            if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
                self.save()

    @contextmanager
    def timing_database(self, db: Database, *keys: str) -> Iterator[None]:
        """The server is no child of this process, so its time is taken apart."""
        server = psutil.Process(psutil.Process(db.info.backend_pid).ppid())
        before = _cpu_seconds_of(server)
        try:
            yield
        finally:
            entry = self.entry(*keys)
            entry["cpu"] = entry.get("cpu", 0) + _cpu_seconds_of(server) - before


def _cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _cpu_seconds_of(server: psutil.Process) -> float:
    seconds = 0.0
    for process in (server, *server.children()):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
