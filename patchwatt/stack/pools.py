"""The service that keeps each Airflow pool as large as the workers that are connected."""

import time
from typing import NoReturn

from patchwatt.errors import InfraError
from patchwatt.locks import file_lock
from patchwatt.settings import Settings
from patchwatt.stack import api
from patchwatt.stack.broker import client_names
from patchwatt.stack.folder import StackFolder
from patchwatt.stack.queues import slots_for

POLL_SECONDS = 5
# Airflow is dearer to ask than Redis, so while no worker comes or goes it is asked only this often.
RECHECK_SECONDS = 120


def adjust(settings: Settings) -> dict[str, int]:
    """Returns the slots of each pool."""
    folder = StackFolder(settings.home)
    with file_lock(folder.path / "pools.lock"):
        slots_now = {pool["name"]: pool["slots"] for pool in api.get(settings, "pools")["pools"]}
        wanted = slots_for(client_names(folder.redis_url))
        for name, slots in wanted.items():
            pool = {"name": name, "slots": slots, "include_deferred": False}
            if name not in slots_now:
                api.call(settings, "POST", "pools", json=pool)
            elif slots_now[name] != slots:
                api.call(settings, "PATCH", f"pools/{name}", json=pool)
    return wanted


def follow(settings: Settings) -> NoReturn:
    slots: dict[str, int] = {}
    recheck, last_line = 0.0, ""
    while True:
        time.sleep(POLL_SECONDS)
        try:
            if time.monotonic() > recheck or slots_for(client_names(StackFolder(settings.home).redis_url)) != slots:
                slots, recheck = adjust(settings), time.monotonic() + RECHECK_SECONDS
            line = f"slots: {slots}"
        except InfraError as error:
            line = str(error)
        if line != last_line:
            print(time.strftime("%F %T"), last_line := line)


if __name__ == "__main__":
    follow(Settings())
