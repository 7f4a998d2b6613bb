"""For tests of the real perf, which can count page faults on any machine."""

import mmap
import shutil
import subprocess

import pytest


def require_perf():
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    if subprocess.run(["perf", "stat", "-e", "page-faults:k", "true"], capture_output=True, check=False).returncode:
        pytest.skip("perf may not count here")


def fault_pages(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(pages)
