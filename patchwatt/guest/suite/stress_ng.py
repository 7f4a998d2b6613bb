"""stress-ng's command line and report. It exits 0 after skipping or cutting short its work, so the count decides."""

import re
from collections.abc import Sequence

import yaml

from patchwatt.guest.protocol import REPORT_FILE, Reply

PROGRAM = PACKAGE = "stress-ng"
MAX_WORK = 100_000_000
LOAD = (PROGRAM, "--version")
"""Brings the tool back into the page cache."""

_THREADS_IN_A_BATCH = 1024
_FEWEST_THREADS = 16
_STATUS_MEANINGS = {
    1: "bad option",
    2: "the stressor failed",
    3: "a resource is missing",
    4: "not implemented",
    5: "a worker was killed",
    6: "a worker exited early",
    7: "its counts are not trustworthy",
}
_COMPLAINT = re.compile(r"\b(fail|error):|skip|cannot|unrecogni[sz]ed|invalid", re.IGNORECASE)


def command(stressor: str, work: int, options: Sequence[str]) -> list[str]:
    # A limit binds to the stressor named before it.
    workload = [f"--{stressor}", "1", f"--{stressor}-ops", str(_safe_amount(stressor, work)), *options]
    return [PROGRAM, *workload, "--no-rand-seed", "--metrics-brief", "--yaml", REPORT_FILE]


def _safe_amount(stressor: str, work: int) -> int:
    """pthread never joins its last thread, which crashes if it first runs once the stressor has returned. Joining the
    others of its batch gives it time, so the last batch is never a small one."""
    last_batch = (work - 1) % _THREADS_IN_A_BATCH + 1
    return work + max(0, _FEWEST_THREADS - last_batch) if stressor == "pthread" else work


def work_done(stressor: str, report: str) -> int | None:
    # Only the metrics are read: stress-ng does not quote the host and kernel names above them.
    metrics = re.search(r"^metrics:.*?(?=^\S|\Z)", report, re.MULTILINE | re.DOTALL)
    try:
        entries = yaml.safe_load(metrics[0])["metrics"] if metrics else []
        return next((int(entry["bogo-ops"]) for entry in entries if entry["stressor"] == stressor), None)
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        return None


def problem(result: Reply, done: int | None, asked: int) -> str | None:
    if result.status < 0:
        what = f"was killed by signal {-result.status}"
    elif result.status:
        meaning = _STATUS_MEANINGS.get(result.status)
        what = f"exited with status {result.status}" + (f" ({meaning})" if meaning else "")
    elif done is None:
        what = "reported no count of its work"
    elif done < asked:
        what = f"did {done} of {asked} operations"
    else:
        return None
    complaint = next((line.strip() for line in result.output.splitlines() if _COMPLAINT.search(line)), None)
    return f"stress-ng {what}" + (f": {complaint[:300]}" if complaint else "")
