"""The time of the paper's way: build both kernels, boot both, and run each benchmark once under gdb."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from unittest.mock import patch

from benchmarks.screening.changes import Change
from benchmarks.screening.tiers import Tiers
from patchwatt.base.comparison import SIDES
from patchwatt.base.files import machine_lock
from patchwatt.base.progress import silent
from patchwatt.estimate.binary.elf import vmlinux_of
from patchwatt.estimate.prefilter.gdb import debugged_guest, emulated_guest
from patchwatt.estimate.prefilter.hits import ChangedLines
from patchwatt.kernel.change import change_between
from patchwatt.kernel.increment import begin_increment, finish_increment
from patchwatt.kernel.kbuild import Kbuild
from patchwatt.kernel.recipe import recipe_for
from patchwatt.kernel.workspace import open_workspace, resumable

log = logging.getLogger("screening")


def time_builds(tiers: Tiers, sample: Sequence[Change]) -> None:
    """Plain `make` for each side in a warm tree: to the change, and back to the parent that the next one needs."""
    for number, change in enumerate(_not_yet_timed(tiers, sample, "builds")):
        if number == 0:
            _make(tiers, change.pre, nullcontext())
        for commit in (change.post, change.pre):
            _make(tiers, commit, tiers.record.timing("builds", change.name))


def time_gdb(tiers: Tiers, sample: Sequence[Change]) -> None:
    """Only the fixed kernel is debugged, and a run's hits are counted only up to the threshold."""
    record, settings, artifacts = tiers.record, tiers.context.settings, tiers.context.artifacts
    for change in _not_yet_timed(tiers, sample, "gdb seconds"):
        kernels = tiers.kernels_of(change) if tiers.is_in_build(change) else dict.fromkeys(SIDES, tiers.base().kernel)
        with machine_lock(settings.lock_dir, alone=False):
            with record.timing("gdb seconds", change.name, "breakpoints"):
                files = change_between(tiers.repository, change.pre, change.post)
                breakpoints = sorted(ChangedLines("post", vmlinux_of(artifacts, kernels["post"]), files).addresses)
            with record.timing("gdb seconds", change.name, "guests"):
                with emulated_guest(settings, artifacts, kernels["pre"], ""):
                    pass
                with debugged_guest(settings, artifacts, kernels["post"], "", breakpoints) as guest:
                    for benchmark in tiers.context.benchmarks(tiers.plan.benchmarks):
                        guest.hits(benchmark, benchmark.work, tiers.plan.threshold)
        record.entry("gdb seconds", change.name)["has breakpoints"] = bool(breakpoints)


def _not_yet_timed(tiers: Tiers, sample: Sequence[Change], part: str) -> Iterator[Change]:
    """One that was interrupted starts from the beginning."""
    for change in sample:
        entry = tiers.record.entry(part, change.name)
        if not entry.get("done"):
            entry.clear()
            yield change
            entry["done"] = True
            tiers.record.save()
            log.info("the paper's way, %s: %s", change.name, entry)


def _make(tiers: Tiers, commit: str, timing: AbstractContextManager[None]) -> None:
    settings, repository = tiers.context.settings, tiers.repository
    recipe = recipe_for(settings, repository, commit, tiers.config)
    with (
        machine_lock(settings.lock_dir, alone=False, progress=silent),
        open_workspace(settings.home, recipe, silent) as workspace,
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
