"""Whether a service on this machine works, for a container's probe. Each check raises the cause."""

import socket

from patchwatt.database import control_plane
from patchwatt.database.connection import connect
from patchwatt.errors import InfraError, UsageError
from patchwatt.settings import Settings
from patchwatt.stack import addresses, airflow_database, api
from patchwatt.stack.broker import client_names
from patchwatt.stack.programs import worker_name
from patchwatt.stack.services import API_SERVER, DAG_PROCESSOR, KEEPER, SCHEDULER, WORKERS

_JOB_TYPES = {SCHEDULER: "SchedulerJob", DAG_PROCESSOR: "DagProcessorJob"}
_SILENT_SECONDS = 120
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def check(settings: Settings, name: str) -> None:
    addresses.require(settings, addresses.OF_WORKERS)
    if name in WORKERS:
        if worker_name(settings, WORKERS[name]) not in client_names(addresses.broker_url(settings)):
            raise InfraError(f"{name} is not connected to Redis.")
    elif name in _JOB_TYPES:
        url = addresses.airflow_database_url(settings)
        if not airflow_database.has_heartbeat(url, _JOB_TYPES[name], socket.gethostname(), _SILENT_SECONDS):
            raise InfraError(f"{name} has been silent for {_SILENT_SECONDS} s, or has not started.")
    elif name == API_SERVER:
        host, port = addresses.listen(settings)
        host = _OWN_ADDRESS.get(host, host)
        api.require_answer(f"http://{f'[{host}]' if ':' in host else host}:{port}")
    elif name == KEEPER:
        with connect(str(settings.database_url)) as db:
            if not (control_plane.get(db) and control_plane.workers(db)):
                raise InfraError(f"{name} has made no round for {control_plane.SILENT_SECONDS} s.")
    else:
        raise UsageError(f"{name} ends by itself, so it has no health to check.")
