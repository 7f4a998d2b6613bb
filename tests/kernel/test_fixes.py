import hashlib
from itertools import count, permutations

import pytest

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import KernelError, UsageError
from patchwatt.kernel.change import change_between
from patchwatt.kernel.fixes import CommitPair, isolate_fix
from patchwatt.kernel.repository import Repository
from tests.support.git import History, git, numbered_lines


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "linux")
    history.base = history.commit("Base", {"a.c": numbered_lines(), "slow.c": "fast\n"})
    return history


@pytest.fixture
def repository(settings, history):
    return Repository.open(settings.home, history.folder)


def failure_of(repository, commits):
    with pytest.raises(KernelError) as error:
        isolate_fix(repository, commits)
    return error.value


def test_one_commit_however_often_it_is_given(repository, history):
    fix = history.commit("Fix", {"a.c": "fixed\n"})
    assert isolate_fix(repository, [fix[:10], fix, fix.upper()]) == CommitPair(history.base, fix, "Fix")


def test_neighbours_need_no_new_commit(repository, history):
    series = [history.commit(f"Part {number}", {"a.c": f"{number}\n"}) for number in range(3)]
    assert isolate_fix(repository, series[::-1]) == CommitPair(history.base, series[-1], "Part 0 (and 2 more)")


@pytest.mark.parametrize("step", [0, -1000], ids=["same second", "clock going backwards"])
def test_an_unrelated_slowdown_between_the_commits_is_not_charged(settings, history, step):
    one = history.commit("One", {"a.c": numbered_lines(line3="first try")})
    history.commit("Slowdown", {"a.c": numbered_lines(line3="first try", line20="slow"), "slow.c": "slow\n"})
    two = history.commit("Two", {"a.c": numbered_lines(line3="second try", line20="slow")}, date=10**9 + step)
    three = history.commit("Three", {"a.c": numbered_lines(line3="fixed", line20="slow")}, date=10**9 + 2 * step)
    repository = Repository.open(settings.home, history.folder)

    (pair,) = {isolate_fix(repository, order) for order in list(permutations([one, two, three]))[::5]}

    git(repository.git_dir, "prune", "--expire=now")
    assert pair.pre == history.base
    assert repository.read(pair.post, "a.c").decode() == numbered_lines(line3="fixed")
    assert repository.read(pair.post, "slow.c") == b"fast\n"


def test_a_file_renamed_between_the_commits_is_followed(repository, history):
    one = history.commit("One", {"a.c": numbered_lines(line3="x")})
    history.commit("Rename", {"a.c": None, "b.c": numbered_lines(line3="x")})
    two = history.commit("Two", {"b.c": numbered_lines(line3="x", line9="y")})
    pair = isolate_fix(repository, [one, two])
    assert [(file.path, file.post_lines) for file in change_between(repository, pair.pre, pair.post)] == [
        ("a.c", (3, 9))
    ]


def test_a_conflict_names_its_files(repository, history):
    one = history.commit("One", {"a.c": "one\n"})
    history.commit("Unrelated", {"slow.c": "slow\n"})
    two = history.commit("Two", {"slow.c": "slower\n"})
    failure = failure_of(repository, [one, two])
    assert failure.outcome == Outcome.CONFLICT
    assert two[:12] in failure.reason
    assert "conflicts in slow.c." in failure.reason


def test_a_merge_is_not_charged_with_all_that_it_brings(repository, history):
    history.git("switch", "-c", "topic")
    member, other = history.commit("Member", {"a.c": "fixed\n"}), history.commit("Other", {"slow.c": "slow\n"})
    history.git("switch", "main")
    history.commit("Unrelated", {"b.c": "new\n"})
    history.git("merge", "-m", "Merge", "topic")
    merge = history.git("rev-parse", "HEAD")
    for named in ([merge], [merge, member]):
        failure = failure_of(repository, named)
        assert (failure.outcome, f"{merge[:12]} is a merge" in failure.reason) == (Outcome.NO_FIX_COMMIT, True)
    assert isolate_fix(repository, [merge, member, other]) == CommitPair(history.base, other, "Member (and 1 more)")


def test_root_and_missing_commits(repository, history):
    fix = history.commit("Fix")
    assert failure_of(repository, [history.base]).outcome == Outcome.NO_PARENT_COMMIT
    assert failure_of(repository, []).outcome == Outcome.NO_FIX_COMMIT
    failure = failure_of(repository, [fix, "f" * 40])
    assert failure.outcome == Outcome.COMMIT_NOT_FOUND
    assert "f" * 40 in failure.reason
    assert fix not in failure.reason


def test_a_shallow_boundary_is_cured_by_deepening_the_clone(settings, history, tmp_path):
    fix = history.commit("Fix", {"a.c": "fixed\n"})
    git(tmp_path, "clone", "--depth=1", history.folder.as_uri(), "shallow")
    repository = Repository.open(settings.home, tmp_path / "shallow")
    repository.fetch()
    failure = failure_of(repository, [fix])
    assert failure.outcome == Outcome.NO_PARENT_COMMIT
    assert "--unshallow" in failure.reason
    git(tmp_path / "shallow", "fetch", "--unshallow")
    assert isolate_fix(repository, [fix]).pre == history.base


def test_an_ambiguous_short_id_names_its_candidates(settings, history):
    head = history.git("cat-file", "commit", "HEAD")
    seen = {}
    for number in count():
        text = f"{head} {number}\n"
        prefix = hashlib.sha1(f"commit {len(text)}\0{text}".encode()).hexdigest()[:4]
        if seen.setdefault(prefix, text) != text:
            break
    twins = [history.git("hash-object", "-wt", "commit", "--stdin", stdin=twin) for twin in (seen[prefix], text)]
    repository = Repository.open(settings.home, history.folder)
    failure = failure_of(repository, [prefix])
    assert failure.outcome == Outcome.COMMIT_NOT_FOUND
    assert all(word in failure.reason for word in ("ambiguous", *twins))
    with pytest.raises(UsageError, match="ambiguous"):
        repository.resolve(prefix)
