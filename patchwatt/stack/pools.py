"""Keeps each Airflow pool as large as the workers that are connected."""

from collections.abc import Mapping

from patchwatt.database.connection import Database
from patchwatt.settings import Settings
from patchwatt.stack import api
from patchwatt.stack.queues import QUEUES


def adjust(settings: Settings, airflow: Database, workers: Mapping[str, int]) -> None:
    slots_now = {row["pool"]: row["slots"] for row in airflow.execute("select pool, slots from slot_pool")}
    for name, count in workers.items():
        pool = {"name": name, "slots": count * QUEUES[name], "include_deferred": False}
        if name not in slots_now:
            api.call(settings, "POST", "pools", json=pool)
        elif slots_now[name] != pool["slots"]:
            api.call(settings, "PATCH", f"pools/{name}", json=pool)
