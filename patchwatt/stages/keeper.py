"""The service that keeps the pipeline going by itself. Each round mends what it finds."""

import logging
import threading
import time
from collections.abc import Iterator
from itertools import groupby
from typing import NoReturn

import psycopg

from patchwatt import metrics
from patchwatt.database import backlog, control_plane
from patchwatt.database.connection import Database, connect
from patchwatt.errors import InfraError
from patchwatt.kinds import Kind
from patchwatt.settings import Settings
from patchwatt.stack import addresses, airflow_database, api, pools
from patchwatt.stack.broker import client_names
from patchwatt.stack.queues import workers_by_queue
from patchwatt.stages.clean import clean_daily

log = logging.getLogger(__name__)

ROUND_SECONDS = 3
PUBLISH_SECONDS = 900
"""`analyze` also sends the notifications that could not be sent before, so it is woken without work too."""
LEASES_OF_SILENCE = 1.5
"""A task that has been silent for longer than its lease has lost its job anyway."""


def keep(settings: Settings) -> NoReturn:
    if settings.metrics_listen:
        metrics.serve(settings)
    threading.Thread(target=clean_daily, args=[settings], daemon=True).start()
    try:
        for (level, line), _repeats in groupby(_rounds(settings)):
            log.log(level, line)
    except KeyboardInterrupt:
        with connect(str(settings.database_url)) as db:
            control_plane.note_stop(db)
    raise SystemExit


def _rounds(settings: Settings) -> Iterator[tuple[int, str]]:
    """For ever, with a line for the log from each."""
    next_publishing = time.monotonic() + PUBLISH_SECONDS
    while True:
        try:
            for workers in _while_connected(settings):
                yield logging.INFO, f"workers: {workers}"
                if time.monotonic() > next_publishing:
                    next_publishing = time.monotonic() + PUBLISH_SECONDS
                    api.wake(settings, Kind.ANALYZE.asset)
        except (InfraError, psycopg.OperationalError) as error:
            yield logging.WARNING, str(error)
            time.sleep(ROUND_SECONDS)


def _while_connected(settings: Settings) -> Iterator[dict[str, int]]:
    with connect(str(settings.database_url)) as db, connect(addresses.airflow_database_url(settings)) as airflow:
        well_since = time.monotonic()
        while True:
            yield _round(settings, db, airflow, time.monotonic() - well_since)
            time.sleep(ROUND_SECONDS)


def _round(settings: Settings, db: Database, airflow: Database, well_for_seconds: float) -> dict[str, int]:
    workers = workers_by_queue(client_names(addresses.broker_url(settings)))
    control_plane.note_round(db, workers)
    api.require_answer(addresses.airflow_url(settings))
    pools.adjust(settings, airflow, workers)
    # While the API server or its database was away, every task was silent.
    if well_for_seconds > (silence := LEASES_OF_SILENCE * settings.lease_seconds):
        for task in airflow_database.give_up_silent_tasks(airflow, silence):
            log.warning("%s has been silent for %d s, and is given up.", task, silence)
    idle = airflow_database.idle_assets(airflow)
    for kind in Kind:
        if kind.asset in idle and backlog.waiting(db, backlog.EVERYTHING, [kind], 1):
            api.wake(settings, kind.asset)
    return workers
