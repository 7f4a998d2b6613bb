"""The command line on a fresh database, and a stand-in kernel repository for it to work on."""

import contextlib
import io
import json
import signal
import sys
from dataclasses import dataclass

import pytest

from tests.support import tiny
from tests.support.tiny import TinyLinux


@dataclass(frozen=True)
class Reply:
    code: int
    out: str
    err: str


class CommandLine:
    """Runs `patchwatt` in this process, through its real entry point."""

    def __call__(self, *words, expect=0):
        from patchwatt.ui.cli.main import main

        out, err = io.StringIO(), io.StringIO()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            patch.setattr(sys, "argv", ["patchwatt", *map(str, words)])
            with pytest.raises(SystemExit) as end:
                main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        reply = Reply(end.value.code, out.getvalue(), err.getvalue())
        assert reply.code == expect, f"{reply.out}\n{reply.err}"
        return reply

    def json(self, command, *words, expect=0):
        return json.loads(self(command, "--format", "json", *words, expect=expect).out)

    def outcomes(self):
        return {row["cve"]: row["outcome"] for row in self.json("cves")}

    def funnel(self):
        return {row["outcome"]: row["cves"] for row in self.json("status")["funnel"]}


@pytest.fixture
def cli(database_url, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PATCHWATT_DATABASE_URL", database_url)
    monkeypatch.setenv("PATCHWATT_MODE", "emulated")
    monkeypatch.setenv("PATCHWATT_AUDIT_PCT", "0")
    monkeypatch.setenv("PATCHWATT_COUNT_INSTRUCTIONS", "false")
    monkeypatch.setenv("PATCHWATT_MEASURE", "all")
    monkeypatch.setenv("PATCHWATT_PAIRS", "5")
    monkeypatch.setenv("PATCHWATT_BENCHMARKS", "fork,pthread,pipe,sock,udp,context,cpu")
    monkeypatch.setenv("PATCHWATT_SYSFS", str(tmp_path_factory.getbasetemp() / "no-sysfs"))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path_factory.getbasetemp() / "ccache"))
    return CommandLine()


@pytest.fixture
def db(database_url):
    from patchwatt.pipeline.database.connection import connect
    from patchwatt.pipeline.database.schema import migrate

    with connect(database_url) as connection:
        migrate(connection)
        yield connection


@pytest.fixture
def linux(tmp_path):
    return TinyLinux.create(tmp_path / "linux")


@pytest.fixture(scope="session")
def ready(tmp_path_factory):
    """The words that compare a ready stand-in kernel with itself."""
    image = tiny.kernel_with(tmp_path_factory.mktemp("ready"))
    return ("compare", "--pre-image", image, "--post-image", image)


@pytest.fixture
def kvm(cli, tmp_path, monkeypatch):
    """QEMU is told to use KVM, and a wrapper emulates instead. Runs stay few and short, and no load disturbs them."""
    qemu = tmp_path / "qemu"
    qemu.write_text('#!/bin/bash\nwords=("${@/#kvm/tcg}")\nexec qemu-system-x86_64 "${words[@]/#host/qemu64}"\n')
    qemu.chmod(0o755)
    (tmp_path / "proc").mkdir()
    monkeypatch.setattr("patchwatt.guest.qemu.KVM_DEVICE", qemu)
    monkeypatch.setattr("patchwatt.measure.testbed.IDLE_SECONDS", 0.01)
    chosen = {"qemu": qemu, "mode": "kvm", "sysfs": tmp_path / "sys", "max_pairs": 5, "run_seconds": 0.01}
    for key, value in (chosen | {"counters": "never", "control_hours": 0}).items():
        monkeypatch.setenv(f"PATCHWATT_{key.upper()}", str(value))


def write_fixes(path, fixes, fixed_in="6.2"):
    """A team's CSV from {cve: commits}."""
    path.write_text("cve,commit,fixed_in\n" + "".join(f"{cve},{commit},{fixed_in}\n" for cve, commit in fixes.items()))
    return path
