import sys

import pytest

from patchwatt.base.settings import Settings
from patchwatt.guest.image import guest_image
from tests.support import tiny

FAKE_QEMU = """#!{python} -IS
import os, re, sys, time
if "--version" in sys.argv:
    sys.exit(print("QEMU emulator version {version}"))
accelerator = sys.argv[sys.argv.index("-accel") + 1]
with open(sys.argv[0] + ".starts", "a") as starts:
    print(accelerator, os.getpid(), file=starts)
agent = int(re.search(r"id=agent,fd=(\\d+)", " ".join(sys.argv))[1])
def say(line): os.write(agent, line.encode() + b"\\n")
def console(text): print(text, flush=True)
{behaviour}
time.sleep(600)
"""


class FakeQemu:
    """A program that takes QEMU's arguments, runs a few lines of Python and then hangs."""

    def __init__(self, path):
        self.path = path

    def does(self, behaviour, version="7.2.0"):
        self.path.write_text(FAKE_QEMU.format(python=sys.executable, behaviour=behaviour, version=version))
        self.path.chmod(0o755)

    def _starts(self):
        record = self.path.with_suffix(".starts")
        return [line.split() for line in record.read_text().splitlines()] if record.exists() else []

    @property
    def accelerators(self):
        return [accelerator for accelerator, _ in self._starts()]

    @property
    def pids(self):
        return [int(pid) for _, pid in self._starts()]


@pytest.fixture
def fake_qemu(tmp_path):
    return FakeQemu(tmp_path / "qemu")


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """At a path that is too long for a socket and full of QEMU's separators."""
    link = tmp_path_factory.mktemp("home") / ("a, b=c:d " + "e" * 120)
    Settings().guest_cache.mkdir(exist_ok=True)
    link.symlink_to(Settings().guest_cache)
    return guest_image(Settings(home=link.parent, guest_cache=link))


@pytest.fixture(scope="session")
def kernel(tmp_path_factory):
    built = tiny.kernel_with(tmp_path_factory.mktemp("tiny"))
    return built.rename(built.with_name("my kernel, v=2"))
