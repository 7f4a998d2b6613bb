from pathlib import Path

import pytest

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import InfraError, KernelError
from patchwatt.kernel.kbuild import MAX_LINES, failure_of, may_come_from_leftovers


def recorded(name):
    """The end of a real log of Linux 6.1."""
    return (Path(__file__).with_name("build_logs") / f"{name}.log").read_text()


@pytest.mark.parametrize(
    ("name", "quote"),
    [
        ("undeclared", "kernel/bounds.c:34:16: error: 'no_such_limit' undeclared (first use in this function)"),
        ("missing-header", "kernel/bounds.c:1:10: fatal error: linux/no_such_header.h: No such file or directory"),
        ("kconfig-syntax", "fs/Kconfig:392: syntax error"),
    ],
)
def test_a_fault_of_the_source_is_a_finding_that_quotes_its_cause(name, quote):
    log = recorded(name) + "  CC      mm/slub.o\n" * 100
    error = failure_of(log, 2)
    assert isinstance(error, KernelError)
    assert (error.outcome, error.reason.splitlines()[1:], error.log) == (Outcome.DID_NOT_COMPILE, [quote], log)
    assert not may_come_from_leftovers(error)


@pytest.mark.parametrize(
    ("name", "advice", "quote"),
    [
        ("disk-full", "disk is full", "No space left on device"),
        ("out-of-memory", "build_jobs", "virtual memory exhausted"),
        ("killed", "build_jobs", "Killed signal terminated program"),
        ("no-flex", "scripts/setup", "not found"),
    ],
)
def test_a_fault_of_the_machine_is_no_finding(name, advice, quote):
    error = failure_of(recorded(name), 2)
    assert isinstance(error, InfraError)
    assert advice in str(error) and quote in str(error)


def test_words_in_the_source_are_not_taken_for_the_machine():
    log = "../fs/a.c:3:2: error: #error No space left on device\n    3 | #error No space left on device\n"
    assert isinstance(failure_of(log, 2), KernelError)


def test_a_make_that_was_killed_is_no_finding():
    assert isinstance(failure_of(recorded("undeclared"), -9), InfraError)


def test_a_flood_of_errors_is_cut_short():
    log = "".join(f"../fs/a.c:{line}:1: error: {'x' * 1000}\n" for line in range(500))
    reason = failure_of(log, 2).reason
    assert reason.endswith(f"... and {500 - MAX_LINES} more")
    assert len(reason) < 2500
