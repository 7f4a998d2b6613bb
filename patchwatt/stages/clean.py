"""Removes old task logs and runs, artifacts that nothing names, and what killed writes have left. Never a sample."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NoReturn

from patchwatt.artifacts import Artifacts
from patchwatt.database import references, roles
from patchwatt.database.connection import one
from patchwatt.locks import machine_lock
from patchwatt.settings import Settings
from patchwatt.stack import databases, membership, old_runs
from patchwatt.stack.folder import StackFolder
from patchwatt.stages.context import Context, open_context
from patchwatt.store import Store, StoredObject, airflow_logs
from patchwatt.store.folder import FolderStore

log = logging.getLogger(__name__)

GRACE = timedelta(days=1)
"""A job stores its files before the database names them, and the store's clock is not the database's."""
FIRST_AFTER_SECONDS = 600
EVERY_SECONDS = 24 * 3600
_DRAFT_DEPTH = 3
"""Deeper in a home lie kernel trees, which take long to walk."""


@dataclass(frozen=True)
class Removed:
    what: str
    count: int
    bytes: int | None


@dataclass(frozen=True)
class _Item:
    size: int
    remove: Callable[[], object]


def clean(context: Context, *, dry_run: bool = False) -> list[Removed]:
    """Under the measuring role, which does not see every job, only in this home."""
    settings, store = context.settings, context.artifacts.store
    query = "select now(), least(now(), min(started_at)) from jobs where lease_until > now() - %s"
    clock = one(context.db, query, GRACE)
    settled = clock["least"] - GRACE
    old = min(settled, clock["now"] - timedelta(days=settings.keep_days))
    local_logs = FolderStore(StackFolder(settings.home).airflow_home() / "logs")
    found = {"task logs in this home": _old_logs(local_logs, "", old), "unfinished files": _drafts(context, settled)}
    if not roles.is_measuring(context.db):
        found["task logs in the store"] = _old_logs(store, airflow_logs.PREFIX, old)
        found["unused artifacts"] = _unused(context, settled)
    removed = []
    for what, items in found.items():
        sizes = []
        for item in items:
            if not dry_run:
                item.remove()
            sizes.append(item.size)
        removed.append(Removed(what, len(sizes), sum(sizes)))
    if databases.knows_airflow(settings):
        runs = old_runs.remove_runs(databases.airflow_url(settings), old, dry_run=dry_run)
        removed.append(Removed("Airflow runs", runs, None))
    return removed


def clean_daily(settings: Settings) -> NoReturn:
    """The keeper's thread. It lets the stack start first, and waits for the end of a measurement on this machine."""
    time.sleep(FIRST_AFTER_SECONDS)
    while True:
        try:
            with machine_lock(settings.lock_dir, alone=False), open_context(settings) as context:
                log.info("Removed %s.", ", ".join(f"{each.what}: {each.count}" for each in clean(context)))
        except Exception:
            log.exception("The clean-up failed, and is tried again tomorrow.")
        time.sleep(EVERY_SECONDS)


def _old_logs(store: Store, prefix: str, before: datetime) -> Iterator[_Item]:
    for each in [each for each in store.list(prefix) if each.time < before]:
        yield _Item(each.size, partial(_remove_log, store, each.name))


def _remove_log(store: Store, name: str) -> None:
    store.remove(name)
    if isinstance(store, FolderStore):
        with suppress(OSError):  # up to the first that is not empty, but not a DAG's, into which new runs write
            for folder in Path(name).parents[:-2]:
                if not folder.name.startswith("dag_id="):
                    (store.folder / folder).rmdir()


def _unused(context: Context, before: datetime) -> Iterator[_Item]:
    """What is older than the database was not written for it, but perhaps for one that is about to be restored."""
    db, artifacts = context.db, context.artifacts
    if not membership.may_be_ours(db, artifacts.store):
        log.warning("The database belongs to another store than %s, so all artifacts stay.", artifacts.store.place)
        return
    founded = one(db, "select min(applied_at) from migrations")["min"]
    listed = [each for each in artifacts.list() if founded < each.time < before]
    named = references.artifacts(db)
    for each in listed:
        if (digest := each.name.rpartition("/")[2]) not in named and _is_untouched(artifacts, each):
            yield _Item(each.size, partial(artifacts.remove, digest))


def _is_untouched(artifacts: Artifacts, listed: StoredObject) -> bool:
    """A job may have stored the same content again since the list was made."""
    return listed in artifacts.store.list(listed.name)


def _drafts(context: Context, before: datetime) -> Iterator[_Item]:
    home = context.settings.home
    patterns = [f"{'*/' * depth}.partial-*" for depth in range(_DRAFT_DEPTH + 1)] + ["artifacts/logs/**/.partial-*"]
    for draft in sorted({draft for pattern in patterns for draft in home.glob(pattern)}):
        if draft.parent == home / "spool":
            continue  # it may hold a sample
        with suppress(FileNotFoundError):
            files = [each.lstat() for each in (draft, *draft.rglob("*"))]
            if max(each.st_mtime for each in files) < before.timestamp():
                yield _Item(sum(each.st_size for each in files[1:]), partial(shutil.rmtree, draft, ignore_errors=True))
