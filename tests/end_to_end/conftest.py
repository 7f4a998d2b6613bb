import json
import os
import subprocess
import sys
import time

import psutil
import pytest

from patchwatt.base.settings import Settings
from patchwatt.deploy.stack import api

PATIENCE_SECONDS = 1800


class Installation:
    """`patchwatt` as a user runs it: separate processes, a private PostgreSQL and the real stack."""

    def __init__(self, home):
        self.settings = Settings(home=home)
        home.mkdir(exist_ok=True)

    def __call__(self, *words):
        done = subprocess.run([sys.executable, "-m", "patchwatt", *map(str, words)], stdout=subprocess.PIPE, text=True)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def json(self, *words):
        return json.loads(self(*words, "--format", "json"))

    def tasks(self, **filters):
        found = []
        while page := api.get(
            self.settings, "dags/~/dagRuns/~/taskInstances", offset=len(found), order_by="id", **filters
        )["task_instances"]:
            found += page
        return found

    def processes(self):
        """Whatever still has this home in its environment or as its folder, apart from the test's own git."""
        home = str(self.settings.home)
        return [
            process.info["cmdline"]
            for process in psutil.process_iter(["environ", "cwd", "cmdline", "status", "ppid"])
            if os.getpid() not in (process.pid, process.info["ppid"])
            and process.info["status"] != psutil.STATUS_ZOMBIE
            and any(home in value for value in [process.info["cwd"] or "", *(process.info["environ"] or {}).values()])
        ]

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            assert time.monotonic() < deadline, "the pipeline is stuck"
            time.sleep(2)
        return value


@pytest.fixture
def patchwatt(settings):
    installation = Installation(settings.home)
    yield installation
    installation("down")
    assert installation.processes() == []
