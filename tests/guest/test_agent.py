"""The real agent, as an ordinary process on pipes."""

import json
import platform
import subprocess
import sys
from dataclasses import dataclass

import pytest
from elftools.elf.elffile import ELFFile

from patchwatt.errors import UsageError
from patchwatt.guest.benchmarks import load_benchmarks
from patchwatt.guest.contents import compile_agent
from patchwatt.guest.protocol import END_MARK, REPORT_FILE, START_MARK, Result, await_ready, run_command
from patchwatt.processes import child


@dataclass
class Pipes:
    process: subprocess.Popen

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive_line(self):
        return self.process.stdout.readline()


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("agent") / "agent"
    compile_agent(path)
    return path


@pytest.fixture
def agent(program, tmp_path):
    with child([program, "--stdio"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        pipes = Pipes(process)
        assert await_ready(pipes).release == platform.release()
        yield pipes


def test_arguments_arrive_as_they_are(agent):
    arguments = ["two words", "", "$(touch x); *", "100%20", "line\nbreak", "größe"]
    echo = [sys.executable, "-IS", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    assert json.loads(run_command(agent, [*echo, *arguments]).output) == arguments


def test_status_output_and_report_come_back_apart(agent):
    script = f"cat; echo out; echo err >&2; echo 50% > {REPORT_FILE}; exit 3"
    assert run_command(agent, ["sh", "-c", script]) == Result(3, "out\nerr\n", "50%\n")
    assert run_command(agent, ["sh", "-c", "kill -9 $$"]) == Result(-9, "", "")
    assert run_command(agent, ["no-such-program"]).status == 127


def test_the_command_runs_between_the_hooks(agent, tmp_path):
    made, seen = tmp_path / "made", []

    def look():
        seen.append(made.exists())

    run_command(agent, ["touch", str(made)], look, look)
    assert seen == [False, True]


def test_a_flood_of_output_is_cut(agent):
    assert run_command(agent, ["head", "-c", "1000000", "/dev/zero"]).output == "\0" * 65536


def test_what_a_command_leaves_running_is_ended(agent):
    run_command(agent, ["sh", "-c", "exec 9> lock; flock 9; sleep 600 &"])
    assert run_command(agent, ["flock", "--wait", "60", "lock", "true"]).status == 0


@pytest.mark.parametrize("argv", [[], ["echo", "a\0b"], ["echo", "x" * 70000]], ids=["empty", "nul", "long"])
def test_a_command_that_cannot_be_sent_is_refused(agent, argv):
    with pytest.raises(UsageError):
        run_command(agent, argv)
    assert run_command(agent, ["echo", "%00"]).output == "%00\n"


def test_the_real_stress_ng_is_understood(agent):
    fork = load_benchmarks()["fork"]
    run = fork.verify(run_command(agent, fork.command(5)), 5)
    assert run.problem is None
    assert run.work >= 5


def test_it_ends_with_its_stream(agent):
    agent.process.stdin.close()
    assert agent.process.wait() == 0


def test_it_is_static_and_its_marks_are_where_the_plugin_looks(program):
    with program.open("rb") as file:
        elf = ELFFile(file)
        marks = elf.get_section_by_name(".marks")
        assert not list(elf.iter_segments("PT_INTERP"))
        assert [marks.data()[mark - marks["sh_addr"]] for mark in (START_MARK, END_MARK)] == [0xC3, 0xC3]
