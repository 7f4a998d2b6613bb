import json
import os
import platform
import signal
import subprocess
import sys

import psutil
import pytest
from elftools.elf.elffile import ELFFile

from patchwatt.base.errors import UsageError
from patchwatt.base.processes import child
from patchwatt.guest.protocol import CLEAR, END_MARK, REPORT_FILE, START_MARK, Reply, ask
from patchwatt.guest.suite.benchmark import FEATURES

# It leaves its session, and has a child of its own.
DAEMON = "mkfifo ids; setsid sh -c 'sleep 600 & echo $$ $! > ids; wait' & cat ids"


def shell(agent, script):
    return agent.execute(["sh", "-c", script], "in a test")


def start_daemon(agent):
    return [psutil.Process(int(pid)) for pid in ask(agent.link, ["do", "sh", "-c", DAEMON]).output.split()]


def test_arguments_arrive_as_they_are(agent):
    assert agent.ready.release == platform.release()
    arguments = ["two words", "", "$(touch x); *", "100%20", "line\nbreak", "größe"]
    echo = [sys.executable, "-IS", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    assert json.loads(agent.execute([*echo, *arguments], "").output) == arguments


def test_status_output_and_report_come_back_apart(agent):
    assert shell(agent, f"cat; echo out; echo err >&2; echo 50% > {REPORT_FILE}; exit 3") == Reply(
        3, "out\nerr\n", "50%\n"
    )
    assert shell(agent, "kill -9 $$") == Reply(-9, "", "")
    assert agent.execute(["no-such-program"], "").status == 127


def test_a_flood_of_output_keeps_both_ends(agent):
    output = shell(agent, "echo first; head -c 1000000 /dev/zero; echo last").output
    assert (len(output), output.replace("\0", "")) == (65536, "first\nlast\n")


def test_clearing_ends_its_own_processes_and_files_and_no_others(agent, tmp_path):
    (kept := tmp_path / "outside/kept").parent.mkdir()
    kept.touch()
    with child(["sleep", "600"], stdin=subprocess.DEVNULL) as bystander:
        ask(agent.link, ["do", "ln", "-s", str(kept.parent), "link"])
        leftovers = start_daemon(agent)
        assert [each.is_running() for each in leftovers] == [True, True]
        ask(agent.link, CLEAR)
        assert [each.is_running() for each in leftovers] == [False, False]
        assert bystander.poll() is None
    assert shell(agent, "ls -A").output == ""
    assert kept.exists()


@pytest.mark.parametrize("is_busy", [False, True])
@pytest.mark.parametrize("how", ["hang-up", "signal"])
def test_it_leaves_nothing_behind_when_the_host_goes(agent, scratch, how, is_busy):
    process, leftovers = agent.link.process, start_daemon(agent)
    if is_busy:
        agent.link.send(b"run sleep 600\ngo\n")
        assert agent.link.receive_line() == b"start\n"
    if how == "signal":
        process.send_signal(signal.SIGTERM)
    else:
        process.stdin.close()
    assert process.wait() == 0
    assert not any(each.is_running() for each in leftovers)
    assert not list(scratch.iterdir())


def test_on_a_shared_machine_it_drops_only_its_own_files_from_the_cache(agent, tmp_path):
    (other := tmp_path / "other").write_bytes(bytes(4096))
    with other.open("rb") as file:
        os.fsync(file.fileno())
        assert ask(agent.link, ["drop"]).status == 0
        try:
            assert os.preadv(file.fileno(), [bytearray(4096)], 0, os.RWF_NOWAIT) == 4096  # Fails unless it is cached.
        except OSError as error:
            if isinstance(error, BlockingIOError):
                raise
            pytest.skip("this file system cannot tell what is cached")


def test_it_knows_every_feature(agent):
    assert all(ask(agent.link, ["need", feature]).output in ("", feature) for feature in FEATURES)
    assert ask(agent.link, ["need", "futex", "unix", "users", "/proc/self"]).status == 0
    assert ask(agent.link, ["need", "unix", "/proc/no such", "/sys/nor this"]) == Reply(1, "/proc/no such", "")


@pytest.mark.parametrize("argv", [[], ["echo", "a\0b"], ["echo", "x" * 70000]], ids=["empty", "nul", "long"])
def test_a_command_that_cannot_be_sent_is_refused(agent, argv):
    with pytest.raises(UsageError):
        agent.execute(argv, "")
    assert agent.execute(["echo", "%00"], "").output == "%00\n"


def test_it_is_static_and_its_marks_are_where_the_plugin_looks(program):
    with program.open("rb") as file:
        elf = ELFFile(file)
        marks = elf.get_section_by_name(".marks")
        assert not list(elf.iter_segments("PT_INTERP"))
        assert [marks.data()[mark - marks["sh_addr"]] for mark in (START_MARK, END_MARK)] == [0xC3, 0xC3]
