"""What patchwatt's gdb method keeps of a change, beside what the tiers keep."""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed

from benchmarks.screening.changes import Change
from benchmarks.screening.record import Entry
from benchmarks.screening.tiers import Tiers
from patchwatt.base.comparison import SIDES, Side
from patchwatt.base.errors import KernelError
from patchwatt.base.files import machine_lock
from patchwatt.estimate.binary.machine_code import compare_code
from patchwatt.estimate.prefilter.gdb import count_with_gdb
from patchwatt.estimate.results import Hits
from patchwatt.kernel.change import change_between
from patchwatt.kernel.variant import Kernel
from patchwatt.pipeline.database import comparisons

log = logging.getLogger("screening")


def check_with_gdb(tiers: Tiers, changes: Iterable[Change]) -> list[str]:
    """Nothing here is timed, so guests run side by side. Returns the changes that could be checked."""
    checked, names = tiers.record.entry("gdb"), []
    counts: dict[Future[list[Hits]], Change] = {}

    def note(count: Future[list[Hits]]) -> None:
        change = counts.pop(count)
        try:
            checked[change.name] = _beside_tiers(tiers, change, count.result())
        except KernelError as finding:
            checked[change.name] = {"outcome": finding.outcome, "reason": finding.reason}
        tiers.record.save()

    pool = ThreadPoolExecutor(tiers.context.settings.build_jobs)
    try:
        for change in changes:
            names.append(change.name)
            if change.name not in checked:
                counts[pool.submit(_count, tiers, change, tiers.kernels_of(change))] = change
            for count in [each for each in counts if each.done()]:
                note(count)
        for count in as_completed(list(counts)):
            note(count)
    finally:
        pool.shutdown(cancel_futures=True)
        for count in [each for each in counts if not each.cancelled() and not each.exception()]:
            note(count)
    return [name for name in names if "outcome" not in checked[name]]


def _count(tiers: Tiers, change: Change, kernels: Mapping[Side, Kernel]) -> list[Hits]:
    context, files = tiers.context, change_between(tiers.repository, change.pre, change.post)
    benchmarks, no_options = context.benchmarks(tiers.plan.benchmarks), dict.fromkeys(SIDES, "")
    with machine_lock(context.settings.lock_dir, alone=False):
        hits = count_with_gdb(
            context.settings, context.artifacts, kernels, no_options, files, benchmarks, tiers.plan.threshold
        )
    log.info("gdb, %s: keeps %s", change.name, [each.name for each in hits if each.selected])
    return hits


def _beside_tiers(tiers: Tiers, change: Change, theirs: list[Hits]) -> Entry:
    context = tiers.context
    ours = comparisons.hits(context.db, tiers.record.entry("changes", change.name)["id"], tiers.plan.id)
    found: Entry = {
        "gdb keeps": [each.name for each in theirs if each.selected],
        "gdb in doubt": [each.name for each in theirs if each.selected and each.hits is None],
        "gdb failed": [each.name for each in theirs if each.has_failed],
        "tiers keep": [row.name for row in ours if row.selected],
        "gdb reasons": {each.name: each.reason for each in theirs},
        "tier 3 reasons": {row.name: row.reason for row in ours},
    }
    if set(found["gdb keeps"]) - set(found["tiers keep"]):
        kernels, files = tiers.kernels_of(change), change_between(tiers.repository, change.pre, change.post)
        found["same machine code"] = compare_code(context.artifacts, kernels["pre"], kernels["post"], files).is_same
    return found
