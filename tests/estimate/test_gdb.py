from dataclasses import replace

import psutil
import pytest

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import InfraError, KernelError
from patchwatt.base.progress import silent
from patchwatt.estimate.prefilter import gdb
from patchwatt.estimate.prefilter.gdb import count_with_gdb
from patchwatt.estimate.results import LineHits
from patchwatt.guest.suite.catalog import select
from patchwatt.kernel.change import FileChange, Hunk
from tests.support import tiny

FORK, CPU, SOCK, PIPE = (replace(each, work=11) for each in select(["fork", "cpu", "sock", "pipe"]))
REPLACED = tiny.Edit("fork: count twice", "kernel/fork.c", "init_task.children++;", "init_task.children += 2;")


def count(lab, change, benchmarks, *, kernel=None, threshold=100, progress=silent):
    """With one kernel on both sides."""
    kernels = dict.fromkeys(("pre", "post"), kernel or lab.kernel(lab.base))
    options = dict.fromkeys(kernels, "")
    return count_with_gdb(lab.settings, lab.artifacts, kernels, options, change, benchmarks, threshold, progress)


def line_of(path, text):
    lines = (tiny.SOURCE / path).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def touching(path, text, *, deleted=0, added=1):
    line = line_of(path, text)
    return FileChange(path, "modified", (Hunk(line, deleted, line, added),))


SENDING = touching("net/core/sock.c", "sock_bytes +=")


def helpers():
    return [each for each in psutil.Process().children(recursive=True) if each.name().startswith(("gdb", "qemu"))]


@pytest.mark.machine
def test_a_replaced_line_counts_once_for_each_unit_of_work_and_not_at_boot(lab):
    post = lab.commit(REPLACED)
    kernels, options = {"pre": lab.kernel(lab.base), "post": lab.kernel(post)}, {"pre": "", "post": ""}
    fork, cpu = count_with_gdb(
        lab.settings, lab.artifacts, kernels, options, lab.change(lab.base, post), [FORK, CPU], 12
    )
    line = line_of(REPLACED.path, REPLACED.old)
    assert set(fork.lines) == {LineHits(REPLACED.path, line, side, 11) for side in kernels}
    assert (fork.hits, fork.code_hits, fork.selected) == (11, None, False)
    assert (cpu.hits, cpu.selected) == (0, False)
    assert not helpers()


@pytest.mark.machine
def test_counting_stops_at_the_threshold_and_says_so(lab):
    (sock,) = count(lab, [touching("net/core/sock.c", "sock_bytes +=", deleted=1, added=0)], [SOCK], threshold=20)
    assert sock.selected and 20 <= sock.hits < 30
    assert "lower bound" in sock.reason
    assert [line.side for line in sock.lines] == ["pre"]


@pytest.mark.slow
def test_a_line_too_hot_to_count_is_kept_without_a_figure(lab, monkeypatch):
    monkeypatch.setattr(gdb, "MOST_STARTUP_HITS", 5)
    sock, cpu = count(lab, [SENDING], [SOCK, CPU])
    assert (sock.selected, sock.hits, cpu.selected, cpu.hits) == (True, None, False, 0)


def test_a_comment_gets_no_breakpoint_and_nothing_boots(lab):
    unbootable = replace(lab.kernel(lab.base), image=lab.artifacts.add_bytes(b"no kernel"))
    (fork,) = count(lab, [touching("kernel/fork.c", "Runs once", deleted=1)], [FORK], kernel=unbootable)
    assert not fork.selected and "no breakpoint" in fork.reason


@pytest.mark.machine
def test_every_copy_of_a_line_is_watched(lab):
    """gdb's own `break FILE:LINE` takes one in each block. So it saw 7 of CVE-2026-43303's 3,866 hits on sock."""
    copies = '\t_Pragma("GCC unroll 3") for (int copy = 0; copy < 3; copy++)\n\t\t__asm__ volatile("cld");'
    post = lab.commit(tiny.insertion("fork: unroll", REPLACED.path, REPLACED.old, copies))
    line = line_of(REPLACED.path, REPLACED.old) + 1
    change = [FileChange(REPLACED.path, "modified", (Hunk(line, 0, line, 1),))]
    assert [each.hits for each in count(lab, change, [FORK], kernel=lab.kernel(post))] == [3 * FORK.work]


@pytest.mark.slow
def test_a_failed_benchmark_does_not_stop_the_next(lab):
    unknown, cpu = count(lab, [SENDING], [replace(CPU, name="unknown", stressor="unknown"), CPU])
    assert (unknown.hits, unknown.selected, cpu.hits) == (None, False, 0)
    assert unknown.reason.startswith("failed on the post kernel")


@pytest.mark.slow
def test_a_panic_is_the_kernels_fault(lab):
    with pytest.raises(KernelError, match="After the change") as finding:
        count(lab, [SENDING], [CPU, PIPE], kernel=lab.kernel(lab.commit(tiny.PANICS_IN_PIPE)))
    assert finding.value.outcome is Outcome.CRASHED
    assert not helpers()


def interrupt(running):
    raise KeyboardInterrupt


def kill_gdb(running):
    next(each for each in running if each.name() == "gdb").kill()


@pytest.mark.parametrize(("mishap", "error"), [(interrupt, KeyboardInterrupt), (kill_gdb, InfraError)])
def test_nothing_survives_a_mishap(lab, mishap, error):
    def progress(activity, done=0, total=None):
        if done == 1:
            assert len(helpers()) == 2
            mishap(helpers())

    with pytest.raises(error):
        count(lab, [SENDING], [CPU, FORK], progress=progress)
    assert not helpers()
