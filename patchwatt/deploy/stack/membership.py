"""Whether this machine belongs to the deployment that its settings name: the same version, and the same store."""

import os
import signal
import time
from collections.abc import Callable
from importlib.metadata import version

from patchwatt import __version__
from patchwatt.base.errors import InfraError, PatchwattError, UsageError
from patchwatt.base.settings import StackSettings
from patchwatt.base.store import open_store
from patchwatt.pipeline.database import control_plane
from patchwatt.pipeline.database.connection import Row, connect

WORKER_VARIABLE = "_PATCHWATT_WORKER_PID"
STARTED_AS_VARIABLE = "_PATCHWATT_WORKER_VERSION"
WAIT_SECONDS = 300.0
_POLL_SECONDS = 1


class WrongVersion(UsageError):
    """The control plane runs another."""


def our_version() -> str:
    return f"patchwatt {__version__} with Airflow {version('apache-airflow-core')}"


def require_member(settings: StackSettings) -> None:
    """A worker without the store would take every job of its queue and fail it."""
    if not open_store(settings).exists(control_plane.mark_of(_same_version(settings, our_version()))):
        if settings.artifacts_url:
            raise InfraError("artifacts_url and s3_endpoint do not name the store that the control plane uses.")
        raise InfraError(
            f"{settings.home / 'artifacts'} is not the control plane's store. Set artifacts_url, or mount it there."
        )


def retire_if_outdated(settings: StackSettings) -> None:
    """Ends a worker that has outlived an upgrade, before it touches a job. Started again, it says why it refuses."""
    if worker := os.environ.get(WORKER_VARIABLE):
        try:
            _same_version(settings, os.environ[STARTED_AS_VARIABLE])
        except WrongVersion:
            os.kill(int(worker), signal.SIGTERM)
            raise


def _same_version(settings: StackSettings, ours: str) -> Row:
    assert settings.database_url
    with connect(settings.database_url) as db:
        plane = control_plane.get(db)
    if plane is None:
        raise InfraError("The database has not been set up. `patchwatt service migrate` or `patchwatt up` does that.")
    if plane["version"] != ours:
        raise WrongVersion(f"The control plane runs {plane['version']}, and this is {ours}. Install the same on both.")
    return plane


def wait_for(check: Callable[[], object], *also: type[PatchwattError]) -> None:
    """The parts of a deployment start in any order. Says each cause once, and in the end raises the last."""
    end, said = time.monotonic() + WAIT_SECONDS, set()
    passing: tuple[type[PatchwattError], ...] = (InfraError, *also)
    while True:
        try:
            check()
            return
        except passing as error:
            if time.monotonic() > end:
                raise
            if str(error) not in said:
                said.add(str(error))
                print(f"Waiting: {error}", flush=True)
        time.sleep(_POLL_SECONDS)
