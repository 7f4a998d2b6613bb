"""The screening benchmark's other side: the paper's way, for its time and for what it keeps."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from unittest.mock import patch

from benchmarks.screening_changes import Change
from benchmarks.screening_record import Entry
from benchmarks.screening_tiers import Tiers
from patchwatt.errors import KernelError
from patchwatt.guest.benchmarks import select
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.change import change_between
from patchwatt.kernel.increment import begin_increment, finish_increment
from patchwatt.kernel.kbuild import Kbuild
from patchwatt.kernel.recipe import recipe_for
from patchwatt.kernel.resume import resumable
from patchwatt.kernel.workspace import open_workspace
from patchwatt.kinds import Kind
from patchwatt.locks import machine_lock
from patchwatt.outcomes import Outcome
from patchwatt.prefilter.gdb_method import count_with_gdb
from patchwatt.prefilter.machine_code import compare_code
from patchwatt.progress import silent
from patchwatt.sides import SIDES, Side
from patchwatt.stages.kernels import kernel_for, kernels_of
from patchwatt.store import comparisons, results

log = logging.getLogger("screening")


def check_with_gdb(tiers: Tiers, change: Change) -> bool:
    """Records what gdb and the tiers keep of a change. False if it does not compile, or a kernel fails."""
    record = tiers.record
    tiers.run([change], list(Kind))
    if change.name not in record.entry("gdb"):
        try:
            found = _both_verdicts(tiers, change, record.entry("changes", change.name))
        except KernelError as finding:
            found = {"outcome": finding.outcome, "reason": finding.reason}
        record.entry("gdb")[change.name] = found
        record.save()
        log.info("gdb, %s: keeps %s", change.name, found.get("gdb keeps", found.get("outcome")))
    return "outcome" not in record.entry("gdb", change.name)


def _both_verdicts(tiers: Tiers, change: Change, screened: Entry) -> Entry:
    context, settings, plan = tiers.context, tiers.context.settings, tiers.plan
    kernels, files = _kernels_of(tiers, change, screened), change_between(tiers.repository, change.pre, change.post)
    no_options = dict.fromkeys(SIDES, "")
    tiers.record.entry("gdb seconds").pop(change.name, None)  # An interrupted count starts from the beginning.
    with machine_lock(settings.lock_dir, alone=False, progress=silent), tiers.record.timing("gdb seconds", change.name):
        hits = count_with_gdb(
            settings, context.artifacts, kernels, no_options, files, select(plan.benchmarks), plan.threshold
        )
    theirs = {each.benchmark: each for each in hits}
    ours = {row["name"]: row for row in results.hits(context.db, screened["id"], plan.id)}
    found: Entry = {
        "gdb keeps": [name for name, each in theirs.items() if each.selected],
        "gdb in doubt": [name for name, each in theirs.items() if each.selected and each.line_hits is None],
        "gdb failed": [name for name, each in theirs.items() if not each.selected and each.line_hits is None],
        "tiers keep": [name for name, row in ours.items() if row["selected"]],
        "gdb reasons": {name: each.reason for name, each in theirs.items()},
        "tier 3 reasons": {name: row["reason"] for name, row in ours.items()},
    }
    if set(found["gdb keeps"]) - set(found["tiers keep"]):
        found["same machine code"] = compare_code(context.artifacts, kernels["pre"], kernels["post"], files).is_same
    return found


def _kernels_of(tiers: Tiers, change: Change, screened: Entry) -> dict[Side, Kernel]:
    context = tiers.context
    if screened["outcome"] != Outcome.NOT_IN_BUILD or change in tiers.changes.fixes:
        return kernels_of(context, comparisons.get(context.db, screened["id"]))
    # Only gdb's time is wanted, and that is the same on the base kernel.
    recipe = recipe_for(context.settings, tiers.repository, change.pre, tiers.config)
    return dict.fromkeys(SIDES, kernel_for(context, tiers.repository, change.pre, recipe))


def time_incremental_builds(tiers: Tiers, sample: Sequence[Change]) -> None:
    """Plain `make` for each side in a warm tree: to the change, and back to the parent that the next one needs."""
    record = tiers.record
    waiting = [change for change in sample if not record.entry("incremental", change.name).get("done")]
    if waiting:
        _make(tiers, waiting[0].pre, nullcontext())
    for change in waiting:
        record.entry("incremental", change.name).clear()
        for commit in (change.post, change.pre):
            _make(tiers, commit, record.timing("incremental", change.name))
        record.entry("incremental", change.name)["done"] = True
        record.save()
        log.info("incremental builds, %s: %.1f s", change.name, record.entry("incremental", change.name)["cpu"])


def _make(tiers: Tiers, commit: str, timing: AbstractContextManager[None]) -> None:
    settings, repository = tiers.context.settings, tiers.repository
    recipe = recipe_for(settings, repository, commit, tiers.config)
    with (
        machine_lock(settings.lock_dir, alone=False, progress=silent),
        open_workspace(settings, recipe, silent) as workspace,
        tempfile.TemporaryDirectory() as empty_cache,
    ):
        # Without ccache the commands would differ, and make would compile everything again.
        with patch.dict(os.environ, CCACHE_DIR=empty_cache):
            kbuild = Kbuild(settings, workspace, recipe, silent)
        begin_increment(workspace, repository, recipe)
        with resumable(workspace), timing:
            workspace.check_out(repository, commit, recipe)
            kbuild.make("bzImage")
        finish_increment(workspace, recipe)
