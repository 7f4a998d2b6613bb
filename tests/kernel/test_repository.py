import os

import psutil
import pytest

from patchwatt.base.errors import UsageError
from patchwatt.kernel.change import Hunk, change_between
from patchwatt.kernel.fixes import isolate_fix
from patchwatt.kernel.repository import Repository, release_in
from tests.support.git import History, git, numbered_lines, snapshot


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "my linux")
    history.first = history.commit("First", {"mm/a.c": "a\n", "same.c": "same\n", "gone.c": "gone\n"})
    history.second = history.commit("Second", {"mm/a.c": "b\n", "gone.c": None, "new/b.c": "new\n"})
    return history


@pytest.fixture
def repository(settings, history):
    return Repository.open(settings.home, history.folder)


def test_reads_commits(repository, history):
    assert repository.resolve("HEAD~1") == repository.resolve(":/First") == history.first
    assert repository.subject_of(history.second) == "Second"
    assert repository.tree_of(history.first) == history.git("rev-parse", "HEAD~1^{tree}")
    assert repository.read(history.first, "gone.c") == b"gone\n"
    assert repository.read(history.second, "gone.c") is None
    assert repository.read(history.second, "mm") is None
    with pytest.raises(UsageError, match="is not Linux"):
        repository.release_of(history.first)


def test_one_git_answers_every_question_is_replaced_if_it_dies_and_ends_with_the_repository(tmp_path, history):
    before = set(psutil.Process().children())
    repository = Repository.open(tmp_path / "other home", history.folder)
    assert repository.read(history.first, "gone.c") == b"gone\n"
    (first,) = set(psutil.Process().children()) - before
    assert repository.commit(history.second).parent == history.first
    assert set(psutil.Process().children()) - before == {first}
    first.kill()
    os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
    assert repository.read(history.first, "gone.c") == b"gone\n"
    del repository
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("sublevel", "extra", "release"), [("170", "", "6.1.170"), ("0", " -rc1", "6.1-rc1"), ("0", "", "6.1")]
)
def test_release_is_written_as_kernel_org_does(sublevel, extra, release):
    makefile = f"VERSION = 6\nPATCHLEVEL = 1\nSUBLEVEL = {sublevel}\nEXTRAVERSION ={extra}\nNAME = Curry Ramen\n"
    assert release_in(makefile.encode()) == release


def test_every_spelling_of_a_clone_is_one_source(settings, repository, history, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(history.folder)
    monkeypatch.chdir(history.folder)
    for spelling in (".", "mm", f"{history.folder}/", tmp_path / "link", history.folder.as_uri()):
        other = Repository.open(settings.home, spelling)
        assert (other.source, other.git_dir) == (str(history.folder), repository.git_dir)


def test_a_linked_work_tree_has_its_own_head_and_shares_the_mirror(settings, repository, history, tmp_path):
    history.git("worktree", "add", "--detach", tmp_path / "linked", history.first)
    git(tmp_path / "linked", "commit", "--allow-empty", "-m", "On no branch")
    linked = Repository.open(settings.home, tmp_path / "linked")
    assert linked.git_dir == repository.git_dir
    assert linked.subject_of(linked.resolve("HEAD")) == "On no branch"
    assert repository.resolve("HEAD") == history.second


@pytest.mark.parametrize(("option", "ref"), [("--bare", "main"), ("--shared", "origin/main")])
def test_bare_and_borrowing_clones(settings, history, tmp_path, option, ref):
    git(tmp_path, "clone", option, history.folder, "clone")
    repository = Repository.open(settings.home, tmp_path / "clone")
    commit = repository.resolve(ref)
    history.folder.rename(tmp_path / "moved")
    assert repository.read(commit, "mm/a.c") == b"b\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to another user")
def test_a_clone_that_belongs_to_someone_else(settings, repository, history):
    third = history.commit("Third")
    for path in (history.folder, *history.folder.rglob("*")):
        os.chown(path, 65534, 65534)
    repository = Repository.open(settings.home, history.folder)
    assert repository.subject_of(repository.resolve("HEAD")) == repository.subject_of(third) == "Third"


def test_what_is_no_repository_is_refused(settings, history, tmp_path):
    (tmp_path / "plain").mkdir()
    (history.folder / "unpacked").mkdir()
    history.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", "--no-checkout", history.folder.as_uri(), "partial")
    for source, message in {
        tmp_path / "missing": "does not exist",
        tmp_path / "plain": "not a git repository",
        history.folder / "same.c": "not a git repository",
        history.folder / "unpacked": "does not track it",
        tmp_path / "partial": "partial clone",
        "": "not a repository",
        "--help": "does not exist",
        "ftp://127.0.0.1/linux": "must start with",
    }.items():
        with pytest.raises(UsageError, match=message):
            Repository.open(settings.home, source)
    assert not list(settings.home.rglob("mirror.git"))


def test_what_names_no_commit_is_refused(repository):
    for ref in ("v9.9", "", "--all", "HEAD~9", "HEAD:mm", "HEAD~1..HEAD", "^HEAD", "a\nb", "0" * 40):
        with pytest.raises(UsageError, match="has no branch, tag or commit"):
            repository.resolve(ref)


def test_finds_only_commits_by_id(repository, history):
    history.git("branch", "deadbeef")
    third = history.commit("Made after the mirror")
    tree = repository.tree_of(history.first)
    ids = [history.first[:12].upper(), "f" * 40, "main", "deadbeef", tree, "", "a\nb", third]
    assert repository.find_commits(ids) == {ids[0]: history.first, third: third}
    assert repository.subject_of(third) == "Made after the mirror"


def test_the_users_clone_and_settings_are_neither_changed_nor_obeyed(settings, history, tmp_path, monkeypatch):
    pre = history.commit("Base", {"a.c": numbered_lines(), ".gitattributes": "* text eol=crlf -diff\n"})
    one = history.commit("One", {"a.c": numbered_lines(line3="x")})
    history.commit("Unrelated", {"same.c": "other\n"})
    two = history.commit("Two", {"a.c": numbered_lines(line3="x", line5="y")})
    (history.folder / "a.c").write_text("unsaved work")
    before = snapshot(history.folder)
    expected = isolate_fix(Repository.open(tmp_path / "clean", history.folder), [one, two])

    hook = tmp_path / "hooks/reference-transaction"
    hook.parent.mkdir()
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    (tmp_path / ".gitconfig").write_text(
        f"[core]\nautocrlf=true\nhooksPath={hook.parent}\n[diff]\ninterHunkContext=9\n[i18n]\ncommitEncoding=latin1\n"
    )
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_AUTHOR_NAME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u9")
    repository = Repository.open(settings.home, history.folder)
    repository.fetch()
    assert isolate_fix(repository, [one, two]) == expected
    assert change_between(repository, pre, expected.post)[0].hunks == (Hunk(3, 1, 3, 1), Hunk(5, 1, 5, 1))
    repository.check_out(expected.post, tmp_path / "tree")
    assert (tmp_path / "tree/a.c").read_bytes() == numbered_lines(line3="x", line5="y").encode()
    assert snapshot(history.folder) == before


SECOND = {"mm/a.c": b"b\n", "same.c": b"same\n", "new/b.c": b"new\n"}


@pytest.mark.parametrize("index", ["kept", "lost", "damaged"])
def test_check_out_rewrites_only_what_differs(repository, history, tmp_path, index):
    tree = tmp_path / "build/tree"
    repository.check_out(history.first, tree)
    for file in ("same.c", "mm/a.c"):
        os.utime(tree / file, (1000, 1000))
    if index == "lost":
        (tmp_path / "build/tree.index").unlink()
    if index == "damaged":
        (tmp_path / "build/tree.index").write_text("cut short")
    repository.check_out(history.second, tree)
    assert snapshot(tree) == SECOND
    assert (tree / "same.c").stat().st_mtime == 1000
    assert (tree / "mm/a.c").stat().st_mtime > 1000


def test_check_out_recovers_from_what_a_killed_one_leaves(repository, history, tmp_path):
    tree = tmp_path / "tree"
    repository.check_out(history.second, tree)
    (tmp_path / "tree.index.lock").touch()
    (tree / "gone.c").write_text("gone\n")
    (tree / "mm/a.c").write_text("")
    (tree / "new/b.c").unlink()
    repository.check_out(history.second, tree)
    assert snapshot(tree) == SECOND


def test_check_out_refuses_a_work_tree(repository, history):
    with pytest.raises(UsageError, match="work tree"):
        repository.check_out(history.first, history.folder)
    assert not (history.folder / "gone.c").exists()


def test_a_root_commit_under_our_name_is_not_one_to_hand_over(repository, history):
    tree = repository.tree_of(history.first)
    assert repository.has_made(repository.commit_tree(tree, history.second, "Ours"))
    assert not repository.has_made(repository.git("commit-tree", "-m", "As the demo's base", tree))
