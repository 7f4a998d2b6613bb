"""Assets, schedules and defaults."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import Asset, AssetAny

from patchwatt.pipeline.kinds import Kind

ASSETS = {kind: Asset(name=f"{kind}_jobs", uri=kind.asset) for kind in Kind}

DAG_DEFAULTS: dict[str, Any] = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "catchup": False,
    "max_active_runs": 1,
    "tags": ["patchwatt"],
    "default_args": {"owner": "patchwatt", "retries": 2, "retry_delay": timedelta(minutes=1)},
}


def woken_by(*kinds: Kind) -> AssetAny:
    """An event only wakes a DAG, which then reads its work from the jobs table."""
    return AssetAny(*(ASSETS[kind] for kind in kinds))


def on(queue: str) -> dict[str, Any]:
    """Each queue has a pool of its workers' size: tasks wait for a pool for ever, but time out in a queue."""
    return {"queue": queue, "pool": queue}
