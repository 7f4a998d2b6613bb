"""Loaded into each Celery worker. A container signals only the worker, which would wait hours for its task."""

from contextlib import suppress

import psutil
from celery.signals import worker_shutting_down


def stop_tasks(**_: object) -> None:
    """Each child passes the signal on to its task, which then gives its job back."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.children():
                child.terminate()


worker_shutting_down.connect(stop_tasks)
