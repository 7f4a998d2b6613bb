"""A task's log gets from the worker's disk to an API server that cannot see it."""

import threading

import pytest
import structlog

from patchwatt.base.errors import InfraError
from patchwatt.base.files import machine_lock
from patchwatt.deploy.stack.task_logs import TaskLogs

PATH = "dag_id=build/run_id=manual__2026-01-01T00:00:00+00:00/task_id=build/map_index=0/attempt=1.log"


@pytest.fixture
def worker(tmp_path):
    (tmp_path / "worker" / PATH).parent.mkdir(parents=True)
    return TaskLogs(tmp_path / "worker")


@pytest.fixture
def shown(tmp_path):
    return lambda: "".join(TaskLogs(tmp_path / "server").read(PATH)[1])


def test_a_log_is_shown_while_it_grows_except_during_a_measurement(worker, shown, tmp_path, monkeypatch):
    monkeypatch.setattr("patchwatt.deploy.stack.task_logs.SECONDS_BETWEEN_COPIES", 0)
    with (tmp_path / "worker" / PATH).open("ab") as file:

        def write(line):
            file.write(line)
            file.flush()
            worker.processors[0](structlog.BytesLogger(file), "info", {})
            for timer in [each for each in threading.enumerate() if isinstance(each, threading.Timer)]:
                timer.join()

        write(b"one\ntw")
        assert shown() == "one\n"
        with machine_lock(tmp_path / "locks", alone=True):
            write(b"o\n")
        assert shown() == "one\n"
    worker.upload(PATH)
    assert shown() == "one\ntwo\n"
    assert not list((tmp_path / "worker").glob("*/*/*"))


def test_a_log_stays_on_the_worker_if_the_store_fails(worker, shown, tmp_path):
    (tmp_path / "worker" / PATH).write_text("one\n")
    (tmp_path / "home").mkdir()
    (tmp_path / "home/artifacts").touch()
    with pytest.raises(InfraError):
        worker.upload(PATH)
    assert (tmp_path / "worker" / PATH).read_text() == "one\n"
    assert shown().startswith("The log cannot be read now.")
