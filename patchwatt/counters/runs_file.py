"""A user's `perf stat` file, as one or more runs."""

import re
from dataclasses import dataclass
from pathlib import Path

from patchwatt.counters.stat_file import parse
from patchwatt.errors import UsageError
from patchwatt.text import decode

LARGEST_BYTES = 64 * 2**20
_LARGEST_COUNT = 1e30
_NEW_RUN = re.compile(r"^\W*(?:started\s+on|Performance\s+counter\s+stats\s+for)\s.*$", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class RunsFile:
    path: Path
    runs: list[dict[str, float]]
    """A multiplexed event has perf's estimate."""
    absent: dict[str, str]
    multiplexed: set[str]
    user_only: set[str]

    @property
    def events(self) -> set[str]:
        return {event for run in self.runs for event in run}

    def lacking(self, events: list[str]) -> str:
        """Those that no run counted, each with perf's reason if it gave one."""
        missing = [event for event in events if event not in self.events]
        return ", ".join(event + (f" ({self.absent[event]})" if event in self.absent else "") for event in missing)


def read_runs(path: Path) -> RunsFile:
    """Runs are told apart by the headings that perf writes."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > LARGEST_BYTES or data.startswith(b"PERFILE"):
        raise UsageError(f"{path} is not the text that `perf stat -o FILE` writes, or is larger than 64 MiB.")
    text = "\n".join(decode(data, path).splitlines())
    try:
        parts = [parse(part) for part in _NEW_RUN.split(text)]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    found = RunsFile(
        path,
        runs=[run for part in parts if (run := part.counts | part.estimates)],
        absent={event: why for part in parts for event, why in part.absent.items()},
        multiplexed={event for part in parts for event in part.estimates},
        user_only={event for part in parts for event in part.user_only},
    )
    if not (found.runs or found.absent):
        raise UsageError(f"{path} has no counts. perf stat writes them to standard error, or with -o FILE to a file.")
    if huge := [event for run in found.runs for event, count in run.items() if count > _LARGEST_COUNT]:
        raise UsageError(f"{path}: the count of {huge[0]} is too large to be one.")
    return found
