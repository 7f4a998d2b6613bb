import time
from dataclasses import replace
from pathlib import Path

import pytest

from patchwatt.instructions.cost import instruction_cost
from patchwatt.instructions.record import record_instructions
from patchwatt.instructions.states import START_STATES
from patchwatt.prefilter.machine_code import compare_code
from patchwatt.suite.catalog import select
from tests.support import tiny

FORK, PIPE, SOCK = select(["fork", "pipe", "sock"])
FIRST = START_STATES[0]
THREE_MORE = tiny.insertion("net: wait", "net/core/sock.c", "\tsock_bytes += length;", '\t__asm__("cld; cld; cld");')
HANGS_IN_PIPE = tiny.insertion("pipe: wait for a reader", "fs/pipe.c", "\tpipe_head = ", "\thalt();")


def record(lab, kernel, wanted, **more):
    return record_instructions(lab.settings, lab.artifacts, kernel, "", wanted, **more)


@pytest.mark.machine
def test_three_more_instructions_are_counted_exactly_and_repeat(lab):
    pre, post = lab.kernel(), lab.kernel(THREE_MORE)
    before, after = (record(lab, kernel, [(state, SOCK) for state in START_STATES]) for kernel in (pre, post))
    cost = instruction_cost(lab.artifacts, compare_code(lab.artifacts, pre, post, ()), SOCK, before, after)
    # The stand-in sends 100 messages a connection.
    assert (cost.changed.low, cost.changed.high, cost.whole.difference) == (300, 300, 300)
    assert [function.name for function in cost.functions] == ["sock_sendmsg"]
    assert cost.whole.verdict == "more"
    assert cost.whole.pre < 10_000, "starting the tool takes millions, and must be taken off"
    assert record(lab, pre, [(FIRST, SOCK)]) == {(FIRST.name, "sock"): before[FIRST.name, "sock"]}


def test_a_benchmark_that_fails_or_crashes_spoils_no_other(lab):
    unknown = replace(FORK, name="sctp", stressor="sctp")
    records = record(lab, lab.kernel(tiny.PANICS_IN_PIPE), [(FIRST, each) for each in (PIPE, unknown, FORK)])
    crashed, skipped, fine = records.values()
    assert crashed.artifact is None and "pipe: corrupt ring" in crashed.problem
    assert skipped.artifact is None and "skipping stressor" in skipped.problem
    assert fine.artifact and fine.problem is None


def test_an_interrupt_ends_every_emulator(lab):
    kernel = lab.kernel(HANGS_IN_PIPE)
    patient = lab.settings.model_copy(update={"run_timeout": 10**6})

    image = lab.artifacts.path(kernel.image)

    def interrupt(activity, done=0, total=None):
        if done:
            while not emulators_of(image):
                time.sleep(0.01)
            raise KeyboardInterrupt

    wanted = [(FIRST, FORK), *((state, PIPE) for state in START_STATES)]
    with pytest.raises(KeyboardInterrupt):
        record_instructions(patient, lab.artifacts, kernel, "", wanted, interrupt)
    assert not emulators_of(image)


def emulators_of(image):
    return [file for file in Path("/proc").glob("[0-9]*/cmdline") if bytes(image) in content_of(file)]


def content_of(file):
    try:
        return file.read_bytes()
    except OSError:  # The process has ended.
        return b""


def test_block_io_is_refused_by_name(lab):
    [refused] = record(lab, lab.kernel(), [(FIRST, replace(FORK, group="io"))]).values()
    assert "block I/O" in refused.problem
