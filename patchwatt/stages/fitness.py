"""Whether this worker can do any job at all. One that cannot must not use up the tries of every job in the queue."""

import os

from patchwatt.errors import InfraError
from patchwatt.files import free_mb
from patchwatt.locks import LOCK_FILE, open_for_locking
from patchwatt.settings import Settings
from patchwatt.store import open_store
from patchwatt.store.interface import INSTALLATIONS

LEAST_FREE_MB = 100


class Unfit(InfraError):
    """The worker's own trouble. Its job stays queued."""


def require_folders(settings: Settings) -> None:
    if (free := free_mb(settings.home)) < LEAST_FREE_MB:
        raise Unfit(f"The disk of {settings.home} is full ({free:.0f} MB free). Work goes on when there is room.")
    try:
        os.close(open_for_locking(settings.lock_dir / LOCK_FILE))
    except OSError as error:
        raise Unfit(f"lock_dir is {settings.lock_dir}, where no lock can be made: {error.strerror}.") from None


def why_unfit(settings: Settings) -> Unfit | None:
    try:
        require_folders(settings)
        if not any(open_store(settings).list(INSTALLATIONS)) and settings.broker_url:
            return Unfit("The store lacks the control plane's mark. If it is a mount, that has ended.")
    except InfraError as error:
        return Unfit(str(error))
    return None
