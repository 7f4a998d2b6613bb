"""Services as background processes of this machine, which outlive the command that starts them.

supervisor could not replace this. It leaves a worker's tasks running, since they leave its process group, and cannot
claim a port or migrate before a restart. It also wakes every second, on a machine that may be measuring.
"""

import os
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

import psutil
from pydantic import BaseModel

from patchwatt.hashing import hash_of
from patchwatt.process_list import end_processes, is_alive, mark_for, mark_of, marked
from patchwatt.stack.services import Service
from patchwatt.stack_folder import StackFolder, open_new_log, write_private

_STOP_SECONDS = 10
_STRAY_SECONDS = 3


class _Start(BaseModel):
    pid: int
    time: datetime
    definition: str


class Daemon:
    def __init__(self, folder: StackFolder, name: str) -> None:
        self.name = name
        self.log = folder.log(name)
        self._folder = folder
        self._record = folder.path / "started" / f"{name}.json"

    @cached_property
    def mark(self) -> int:
        return mark_for(self._folder.id, self.name)

    def process(self) -> psutil.Process | None:
        """The service's main process, while it runs."""
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            process = psutil.Process(self._last_start().pid)
            if mark_of(process) == self.mark and is_alive(process):
                return process
        return None

    @property
    def started_at(self) -> datetime:
        return self._last_start().time

    def runs(self, service: Service) -> bool:
        """False also if it runs as it was defined before, say with a port that has changed since."""
        return self.process() is not None and self._last_start().definition == _definition(service)

    def start(self, service: Service, inherited: Mapping[str, str]) -> None:
        now = datetime.now(UTC)
        with open_new_log(self.log) as log:
            process = subprocess.Popen(
                marked(self.mark, service.command),
                env={**inherited, **service.environment},
                cwd=self._folder.path,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        write_private(
            self._record, _Start(pid=process.pid, time=now, definition=_definition(service)).model_dump_json()
        )
        while process.poll() is None and self.process() is None:  # until it has taken its mark
            time.sleep(0.005)
        process.returncode = 0  # Nobody is to wait for it.

    def _last_start(self) -> _Start:
        return _Start.model_validate_json(self._record.read_text())


def stop_daemons(daemons: Iterable[Daemon]) -> None:
    """End the services, with their tasks and all that those started."""
    mains = {daemon.mark: daemon.process() for daemon in daemons}
    pids = {process.pid for process in mains.values() if process}

    def is_ours(process: psutil.Process) -> bool:
        return mark_of(process) in mains

    end_processes(lambda process: process.pid in pids and is_ours(process), signal.SIGTERM, _STOP_SECONDS)
    end_processes(is_ours, signal.SIGTERM, _STRAY_SECONDS)
    for pid in pids:
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def _definition(service: Service) -> str:
    return hash_of(service.command, dict(service.environment))
