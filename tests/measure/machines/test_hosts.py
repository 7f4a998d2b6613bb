"""A host behaves the same here and over SSH."""

import os
import platform
import struct
import subprocess
from pathlib import Path

import psutil
import pytest

from patchwatt.base.errors import InfraError
from patchwatt.base.host import ssh
from patchwatt.base.host.access import Done, compiled
from patchwatt.measure.machines.claim import open_host
from tests.support.ssh import eventually

pytestmark = pytest.mark.machine

AWKWARD = ["", "two words", "it's", '"$HOME" `id` $(id); *', "line\nbreak", "\\", "-n", "größe"]


def test_commands_get_their_arguments_and_give_their_status(either):
    with open_host(either) as host:
        assert host.name == platform.node()
        assert host.run(["printf", "%s|", *AWKWARD]) == Done(0, "|".join([*AWKWARD, ""]), "")
        assert host.run(["sh", "-c", "cat; echo no >&2; exit 3"]) == Done(3, "", "no\n")
        assert len(host.run(["sh", "-c", "yes | head -c 3000000 >&2"]).complaint) == 3_000_000
        assert host.run(["no-such-program"]).status == 127
        with pytest.raises(InfraError, match=r"sleep did not finish within 0\.1 s"):
            host.run(["sleep", "600"], timeout=0.1)


def test_files_are_read_by_pattern_under_a_replaced_root(either, tmp_path):
    root = tmp_path / "a [b] *"
    for path in ("sys/cpu0/x y", "sys/cpu1/x y", "proc/stat"):
        (root / path).parent.mkdir(parents=True)
        (root / path).write_text(f" {path}\n")
    (root / "sys/empty").touch()
    with open_host(either.model_copy(update={"sysfs": root / "sys"})) as host:
        assert host.is_simulated
        assert [host.locate(path) for path in ("/proc/1", "/dev/null", "/system")] == [
            *(f"{root}/proc/1", "/dev/null", "/system")
        ]
        host.write("/sys/cpu1/x y", "it's $1")
        assert host.read("/sys/cpu[0-9]*/x y", "/proc/stat", "/sys/e*", "/sys/cpu0", "/sys/no*", "/sys/$(id)") == {
            "/sys/cpu0/x y": "sys/cpu0/x y",
            "/sys/cpu1/x y": "it's $1",
            "/proc/stat": "proc/stat",
            "/sys/empty": "",
            "/sys/cpu0": None,
        }
        assert host.read() == {}
        with pytest.raises(InfraError, match="No such file"):
            host.write("/sys/absent", "1")


def test_a_process_talks_and_ends_with_the_block_as_do_its_children(either):
    with open_host(either) as host, host.spawn(["sh", "-c", "sleep 600 & echo $$ $!; cat; echo end; wait"]) as process:
        pids = [int(pid) for pid in process.stdout.readline().split()]
        process.stdin.write(b"one\ntwo\n")
        process.stdin.close()
        assert [process.stdout.readline() for _ in range(3)] == [b"one\n", b"two\n", b"end\n"]
        started = [psutil.Process(pid) for pid in pids]
    eventually(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in started))


def test_a_file_is_copied_once_without_its_zeros_and_old_ones_go(remote, sshd, tmp_path, monkeypatch):
    monkeypatch.setattr(ssh, "FILES_KEPT", 3)
    file = tmp_path / "disk"
    file.write_bytes(b"head" + bytes(4 << 20) + b"middle" + bytes(1 << 20))
    with open_host(remote) as host:
        copy = Path(host.put(file))
        first = copy.stat()
        assert copy.is_relative_to(sshd.home) and copy.read_bytes() == file.read_bytes()
        assert first.st_blocks * 512 < 1 << 20
        assert Path(host.put(file)).stat().st_ino == first.st_ino
        os.utime(copy, (0, 0))
        for text in ("", "changed"):
            file.write_text(text)
            assert Path(host.put(file)).read_text() == text
        assert not copy.exists() and len(list(copy.parent.iterdir())) == 3
        assert host.run(["true"]).status == 0


def test_a_copy_that_is_cut_short_leaves_nothing(settings, tmp_path):
    (folder := tmp_path / "files").mkdir()
    receive = [compiled(settings.home, "tether"), "receive", folder / "file"]
    assert subprocess.run(receive, input=struct.pack("<QQ", 0, 4) + b"half", capture_output=True).returncode
    assert list(folder.iterdir()) == []
