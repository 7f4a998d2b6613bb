"""Assets, schedules and defaults."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import Asset, AssetAny, AssetOrTimeSchedule, CronTriggerTimetable

from patchwatt.kinds import Kind

ASSETS = {kind: Asset(name=f"{kind}_jobs", uri=kind.asset) for kind in Kind}

# An event only wakes a DAG, which then reads the ledger. The sweep picks up what a dead worker or a lost event left.
SWEEP = "*/15 * * * *"

DAG_DEFAULTS: dict[str, Any] = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "catchup": False,
    "max_active_runs": 1,
    "tags": ["patchwatt"],
    "default_args": {"owner": "patchwatt", "retries": 2, "retry_delay": timedelta(seconds=30)},
}


def woken_by(*kinds: Kind, cron: str = SWEEP) -> AssetOrTimeSchedule:
    return AssetOrTimeSchedule(
        timetable=CronTriggerTimetable(cron, timezone="UTC"), assets=AssetAny(*(ASSETS[kind] for kind in kinds))
    )


def on(queue: str) -> dict[str, Any]:
    """Each queue has a pool of its workers' size: tasks wait for a pool for ever, but time out in a queue."""
    return {"queue": queue, "pool": queue}
