"""The store through which workers share files: a folder, or a bucket of an S3-compatible server."""

from patchwatt.base.settings import StoreSettings
from patchwatt.base.store.folder import FolderStore
from patchwatt.base.store.interface import Store, StoredObject

__all__ = ["Store", "StoredObject", "is_shared", "open_store"]


def is_shared(settings: StoreSettings) -> bool:
    """Whether other machines may use the store. If not, what this home has anyway need not be copied into it."""
    return bool(settings.artifacts_url or settings.broker_url)


def open_store(settings: StoreSettings) -> Store:
    """Uses no network yet."""
    if settings.artifacts_url is None:
        return FolderStore(settings.home / "artifacts")
    from patchwatt.base.store.s3 import S3Store

    return S3Store(settings)
