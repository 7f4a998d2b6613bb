"""Keeps kernels and work folders within the disk budget, by removing what was used longest ago."""

import logging
from itertools import chain

from patchwatt.kernel.workspace import WorkFolder, remove_work_folder, work_folders
from patchwatt.stages.context import Context
from patchwatt.store import kernels
from patchwatt.store.database import advisory_lock

log = logging.getLogger(__name__)


def keep_to_budget(context: Context) -> None:
    """Samples, logs, ready images and whatever an unfinished job needs are never removed."""
    with advisory_lock(context.db, "disk budget"):
        folders = work_folders(context.settings)
        used = context.artifacts.size() + sum(folder.size for folder in folders)
        excess = used - context.settings.disk_budget_gb * 10**9
        if excess <= 0:
            return
        # A kernel comes back in seconds from a warm folder, and a folder in minutes, so kernels go first.
        spare_kernels = (_remove_kernel(context, kernel_id) for kernel_id in kernels.spare(context.db))
        for freed in chain(spare_kernels, map(_remove_folder, folders[:-1])):
            if (excess := excess - freed) <= 0:
                return
        log.warning("The disk budget is exceeded by %.1f GB, all of which is still needed.", excess / 10**9)


def _remove_kernel(context: Context, kernel_id: str) -> int:
    return sum(map(context.artifacts.remove, kernels.give_up(context.db, kernel_id)))


def _remove_folder(folder: WorkFolder) -> int:
    return folder.size if remove_work_folder(folder) else 0
