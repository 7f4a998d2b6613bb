"""Whether this machine belongs to the deployment that its settings name: the same version, and the same store."""

import os
import signal
from importlib.metadata import version

from patchwatt import __version__
from patchwatt.database import control_plane
from patchwatt.database.connection import Database, Row, connect
from patchwatt.errors import InfraError, UsageError
from patchwatt.settings import Settings
from patchwatt.store import Store, open_store
from patchwatt.store.interface import INSTALLATIONS

WORKER_VARIABLE = "_PATCHWATT_WORKER_PID"
STARTED_AS_VARIABLE = "_PATCHWATT_WORKER_VERSION"


class WrongVersion(UsageError):
    """The control plane runs another."""


def our_version() -> str:
    return f"patchwatt {__version__} with Airflow {version('apache-airflow-core')}"


def found(settings: Settings, db: Database) -> None:
    """The last step of setting a deployment up, for which its other parts wait."""
    store = open_store(settings)
    with db.transaction():
        store.put_bytes(_sign(control_plane.register(db, our_version())), our_version().encode())


def require_member(settings: Settings) -> None:
    """A worker without the store would take every job of its queue and fail it."""
    if not open_store(settings).exists(_sign(_same_version(settings, our_version())["id"])):
        if settings.artifacts_url:
            raise InfraError("artifacts_url and s3_endpoint do not name the store that the control plane uses.")
        raise InfraError(
            f"{settings.home / 'artifacts'} is not the control plane's store. Set artifacts_url, or mount it there."
        )


def foreign_marks(db: Database, store: Store) -> list[str]:
    """Those of other control planes that use the store."""
    plane = control_plane.get(db)
    return [each.name for each in store.list(INSTALLATIONS) if not plane or each.name != _sign(plane["id"])]


def retire_if_outdated(settings: Settings) -> None:
    """Ends a worker that has outlived an upgrade, before it touches a job. Started again, it says why it refuses."""
    if worker := os.environ.get(WORKER_VARIABLE):
        try:
            _same_version(settings, os.environ[STARTED_AS_VARIABLE])
        except WrongVersion:
            os.kill(int(worker), signal.SIGTERM)
            raise


def _same_version(settings: Settings, ours: str) -> Row:
    assert settings.database_url
    with connect(settings.database_url) as db:
        plane = control_plane.get(db)
    if plane is None:
        raise InfraError("The database has not been set up. `patchwatt service migrate` or `patchwatt up` does that.")
    if plane["version"] != ours:
        raise WrongVersion(f"The control plane runs {plane['version']}, and this is {ours}. Install the same on both.")
    return plane


def _sign(installation: object) -> str:
    return f"{INSTALLATIONS}{installation}"
