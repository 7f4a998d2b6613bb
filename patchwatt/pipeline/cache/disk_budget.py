"""Keeps kernels and work folders within their budgets, by removing what was used longest ago."""

import logging
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from patchwatt.base.store.artifacts import CachedArtifacts
from patchwatt.kernel.workspace import Workspace, work_folders
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import control_plane, kernels
from patchwatt.pipeline.database.connection import advisory_lock

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LISTINGS = 300
"""A bucket is listed a thousand objects at a time, so a worker does not do it after every build."""


def keep_to_budget(context: Context) -> None:
    """Samples, logs, ready images and whatever an unfinished job needs are never removed."""
    if isinstance(context.artifacts, CachedArtifacts):
        _keep_home_to_budget(context, context.artifacts)
        _keep_bucket_to_budget(context)
        return
    folders = work_folders(context.settings.home)
    with advisory_lock(context.db, "disk budget"):
        used = context.artifacts.size() + sum(folder.size for folder in folders)
        # A kernel comes back in seconds from a warm folder, and a folder in minutes, so kernels go first.
        removals = chain(_removing_kernels(context), map(Workspace.remove, folders[:-1]))
        _free("disk_budget_gb", used - context.settings.disk_budget_gb * 10**9, removals)


def keep_cache_to_budget(context: Context) -> None:
    """For a worker that fetches kernels and builds none. It removes nothing from the bucket."""
    if isinstance(context.artifacts, CachedArtifacts) and context.artifacts.has_grown:
        _keep_home_to_budget(context, context.artifacts)


def _keep_home_to_budget(context: Context, artifacts: CachedArtifacts) -> None:
    folders = work_folders(context.settings.home)
    room = context.settings.disk_budget_gb * 10**9 - sum(folder.size for folder in folders)
    _free("disk_budget_gb", artifacts.trim(room) - room, map(Workspace.remove, folders[:-1]))


def _keep_bucket_to_budget(context: Context) -> None:
    listed = context.settings.home / "bucket-listed"
    if listed.exists() and 0 <= time.time() - listed.stat().st_mtime < SECONDS_BETWEEN_LISTINGS:
        return
    with advisory_lock(context.db, "disk budget"):
        excess = context.artifacts.size() - context.settings.artifacts_budget_gb * 10**9
        _free("artifacts_budget_gb", excess, _removing_kernels(context))
    listed.parent.mkdir(parents=True, exist_ok=True)
    listed.touch()


def _free(budget: str, excess: float, removals: Iterable[int]) -> None:
    """`removals` removes one more thing each time that it is asked, and gives its size."""
    if excess <= 0:
        return
    for freed in removals:
        if (excess := excess - freed) <= 0:
            return
    log.warning("%s is exceeded by %.1f GB, all of which is still needed.", budget, excess / 10**9)


def _removing_kernels(context: Context) -> Iterator[int]:
    db, artifacts = context.db, context.artifacts
    is_alone = not (control_plane.foreign_marks(db, artifacts.store) or artifacts.has_other_owners())
    for kernel_id in kernels.spare(db):
        yield sum(artifacts.give_up(digest, unknown_is_us=is_alone) for digest in kernels.give_up(db, kernel_id))
