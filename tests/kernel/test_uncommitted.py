import pytest

from patchwatt.errors import UsageError
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.uncommitted import commit_work_tree
from tests.support.git import History, git, numbered_lines, snapshot


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "linux")
    files = {"mm/a.c": numbered_lines(), "mm/b.c": "b\n", "gone.c": "x\n", "logo": b"\0\1", ".gitignore": "*.mod.c\n"}
    history.head = history.commit("Base", files)
    return history


@pytest.mark.parametrize("kind", ["clone", "split index", "linked work tree"])
def test_it_is_what_git_commit_all_records_and_the_clone_is_untouched(history, tmp_path, kind, caplog):
    tree = history.folder
    if kind == "linked work tree":
        history.git("worktree", "add", tree := tmp_path / "linked")
    repository = Repository.open(tmp_path / "home", tree / "mm")
    assert commit_work_tree(repository) == history.head

    files = {"mm/b.c": "staged\r\n", "mm/new.c": "new\n", "mm/a.c": "staged, then edited\n"}
    for name, text in files.items():
        (tree / name).write_text(text)
    git(tree, "add", *files)
    for name in ("mm/a.c", "mm/promised.c", "mm/forgotten.c", "mm/a.mod.c", "notes"):
        (tree / name).write_text(numbered_lines(line3="edited").rstrip())
    git(tree, "add", "--intent-to-add", "mm/promised.c")
    (tree / "gone.c").unlink()
    (tree / "logo").write_bytes(b"\0\2")
    (tree / ".gitignore").chmod(0o755)
    if kind == "split index":
        git(tree, "update-index", "--split-index")

    before = snapshot(history.folder), snapshot(tree)
    commit = commit_work_tree(repository)
    assert (snapshot(history.folder), snapshot(tree)) == before
    assert "does not track them: mm/forgotten.c. " in caplog.text
    git(tree, "commit", "--all", "-m", "Mine")
    assert repository.tree_of(commit) == git(tree, "rev-parse", "HEAD^{tree}")


def test_programs_that_the_clones_configuration_names_do_not_run(history, tmp_path):
    (history.folder / ".gitattributes").write_text("* filter=mine diff=mine\n")
    for key in ("filter.mine.clean", "diff.mine.textconv", "diff.external", "core.fsmonitor"):
        history.git("config", key, f"touch {tmp_path}/ran; cat")
    (history.folder / "mm/b.c").write_text("c\n")
    repository = Repository.open(tmp_path / "home", history.folder)
    assert repository.read(commit_work_tree(repository), "mm/b.c") == b"c\n"
    assert not (tmp_path / "ran").exists()


def test_a_bare_clone_and_an_open_conflict_are_refused(history, tmp_path):
    history.git("clone", "--bare", ".", tmp_path / "bare.git")
    with pytest.raises(UsageError, match="has no work tree"):
        commit_work_tree(Repository.open(tmp_path / "home", tmp_path / "bare.git"))
    blob = history.git("rev-parse", "HEAD:mm/b.c")
    history.git("update-index", "--index-info", stdin=f"0 {'0' * 40}\tmm/b.c\n100644 {blob} 2\tmm/b.c\n")
    with pytest.raises(UsageError, match=r"Resolve mm/b\.c first"):
        commit_work_tree(Repository.open(tmp_path / "home", history.folder))


def test_a_file_system_without_modes_makes_no_edits_and_converted_line_ends_are_refused(history, tmp_path):
    repository = Repository.open(tmp_path / "home", history.folder)
    history.git("config", "core.fileMode", "false")
    (history.folder / "mm/b.c").chmod(0o755)
    assert commit_work_tree(repository) == history.head
    history.git("config", "core.autocrlf", "yes")
    with pytest.raises(UsageError, match="autocrlf"):
        commit_work_tree(repository)
