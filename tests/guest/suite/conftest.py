"""The real agent, as an ordinary process on pipes."""

import os
import subprocess
from dataclasses import dataclass

import pytest

from patchwatt.base.processes import child
from patchwatt.guest.guest import Guest
from patchwatt.guest.image import AGENT_SOURCE, compile_program
from patchwatt.guest.protocol import await_ready
from patchwatt.guest.suite.declaration import read_workload


@dataclass
class Pipes:
    process: subprocess.Popen
    console = ""

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive_line(self):
        return self.process.stdout.readline()


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("agent") / "agent"
    compile_program(AGENT_SOURCE, path)
    return path


@pytest.fixture
def scratch(tmp_path):
    """Where the agent makes its work folder."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def agent(program, scratch):
    environment = os.environ | {"TMPDIR": str(scratch)}
    with child([program, "--stdio"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        pipes = Pipes(process)
        yield Guest(pipes, await_ready(pipes))


@pytest.fixture
def workload(tmp_path):
    def workload(text, name="shop.toml"):
        (tmp_path / name).write_text(text)
        return read_workload(tmp_path / name)

    return workload
