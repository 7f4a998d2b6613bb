import pytest

from patchwatt.base.store.artifacts import Artifacts
from patchwatt.estimate.profile import INSTRUCTIONS_PER_SECOND, Profile, packed
from tests.support.profiles import Ran, window, written

KERNEL, USER = 0xFFFFFFFF81000000, 0x7F0081000000


@pytest.fixture
def artifacts(tmp_path):
    return Artifacts(tmp_path)


def test_an_instruction_is_its_address_and_its_bytes(tmp_path):
    starting = window([Ran(KERNEL, 5)])
    working = window([Ran(KERNEL, 20), Ran(USER, 7), Ran(KERNEL, 5), Ran(KERNEL, 4, b"\x0f\x22\xdf")])
    (file := tmp_path / "profile").write_bytes(packed([(1, starting), (5, working)], 8, 100, {}, {}))
    profile = Profile(file)
    columns = (profile.column(name).tolist() for name in ("address", "size", "code", "executions", "startup"))
    rows = [(address, bytes(code[:size]), *counts) for address, size, code, *counts in zip(*columns, strict=True)]
    assert rows == [(USER, b"\x90", 7, 0), (KERNEL, b"\x90", 20, 5), (KERNEL, b"\x0f\x22\xdf", 4, 0)]
    assert (profile.work, profile.includes_startup) == (4, False)
    assert (profile.kernel_counts().executions.tolist(), profile.declared_counts().executions.tolist()) == ([24], [48])


def test_work_that_cannot_be_told_from_starting_is_counted_whole(tmp_path):
    (file := tmp_path / "profile").write_bytes(packed([(1, window([Ran(KERNEL, 9)]))], 1, 1, {}, {}))
    assert (Profile(file).includes_startup, Profile(file).measured_counts(30).executions.tolist()) == (True, [9])


@pytest.mark.parametrize(("max_work", "expected"), [(10**12, [3_000, 30, 500_000]), (100, [30, 30, 5_000])])
def test_a_measured_run_multiplies_the_work_but_not_the_chance_in_starting(artifacts, max_work, expected):
    rare, noisy, hot = range(KERNEL, KERNEL + 3)
    executions = {rare: 3, noisy: 30, hot: 500, USER: 1_000_000 - 533}
    profile = written(artifacts, executions, startup={noisy: 1000, hot: 1000}, max_work=max_work)
    assert profile.measured_counts(1e9 / INSTRUCTIONS_PER_SECOND).executions.tolist() == expected
    assert profile.measured_counts(None).executions.tolist() == [3, 30, 500]
