import base64
import bz2
import gzip
import io
import lzma

import pytest

from patchwatt.base.errors import UsageError
from patchwatt.kernel import patches
from patchwatt.kernel.patches import apply_patches, commit_work_tree, read_series
from patchwatt.kernel.repository import Repository
from tests.support.git import History, git, numbered_lines, snapshot


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    history = History(tmp_path_factory.mktemp("patches") / "linux")
    history.base = history.commit("Base", {"mm/a.c": numbered_lines()})
    history.commit("mm: try", {"mm/a.c": numbered_lines(line3="try"), "mm/new.c": "new\n"})
    history.tip = history.commit("mm: fix", {"mm/a.c": numbered_lines(line3="fixed")})
    history.diff = history.git("diff", history.base) + "\n"
    history.bare_diff = history.git("diff", "--no-prefix", history.base) + "\n"
    history.series = history.git("format-patch", "--stdout", "--cover-letter", history.base) + "\n\n"
    history.repository = Repository.open(history.folder.parent / "home", history.folder)
    return history


def apply(history, tmp_path, content, onto=None):
    (tmp_path / "fix.patch").write_bytes(content if isinstance(content, bytes) else content.encode())
    return apply_all(history, tmp_path / "fix.patch", onto=onto)


def apply_all(history, *places, onto=None):
    series = read_series(history.repository.git, places)
    return apply_patches(history.repository, onto or history.base, series.patches)


def mails_of(series):
    return [f"From {mail}" for mail in f"\n{series}".replace("\nFrom ", "\n\0").split("\0")[1:]]


def as_thread(series):
    """As lore.kernel.org serves it: with diffs in the cover letter and in replies, and a mail that came twice."""
    cover, first, second = mails_of(series)
    reply = first.replace("Subject: [", "Subject: RE: [").replace("+try", "+other")
    merged = first.replace("[PATCH 1/2]", "[tip: mm/core]")
    cover = cover.replace("\n-- \n", "\nInterdiff:\n" + second[second.index("diff --git") :])
    return gzip.compress("".join([cover, second, reply, first, second, merged]).encode())


def arrived_backwards(series):
    return "".join(reversed(mails_of(series)))


def as_base64_mail(diff):
    body = base64.encodebytes(f"Why.\n---\n{diff}".replace("\n", "\r\n").encode()).decode()
    return f"From: a@localhost\nSubject: [PATCH] mm: fix\nContent-Transfer-Encoding: base64\n\n{body}"


FORMS = {
    "diff": lambda history: history.diff,
    "no prefix": lambda history: history.bare_diff,
    "no last newline": lambda history: history.diff.rstrip(),
    "CRLF and BOM": lambda history: history.diff.replace("\n", "\r\n").encode("utf-8-sig"),
    "CRLF, no last newline": lambda history: history.diff.rstrip().replace("\n", "\r\n"),
    "UTF-16": lambda history: history.diff.replace("\n", "\r\n").encode("utf-16"),
    "series": lambda history: history.series,
    "series with CRLF": lambda history: history.series.replace("\n", "\r\n"),
    "series out of order": lambda history: arrived_backwards(history.series),
    "a whole thread, compressed": lambda history: as_thread(history.series),
    "one mail twice": lambda history: f"From x Mon Sep 17 00:00:00 2001\n{as_base64_mail(history.diff)}\n" * 2,
    "base64 mail": lambda history: as_base64_mail(history.diff),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_tree(history, tmp_path, form):
    commit = apply(history, tmp_path, FORMS[form](history))
    assert history.repository.tree_of(commit) == history.repository.tree_of(history.tip)


def test_a_series_is_one_repeatable_commit_named_after_its_first_patch(history, tmp_path):
    commit = apply(history, tmp_path, history.series)
    assert commit == apply(history, tmp_path, history.series)
    assert history.repository.subject_of(commit) == "mm: try (and 1 more)"


def test_diff_u_against_a_backup_file(history, tmp_path):
    diff = "--- mm/a.c.orig\t2026-01-01\n+++ mm/a.c\t2026-01-02\n@@ -1,2 +1,2 @@\n-line 1\n+x\n line 2\n"
    assert history.repository.read(apply(history, tmp_path, diff), "mm/a.c").decode() == numbered_lines(line1="x")


def test_bad_patches_are_refused_with_the_cause(history, tmp_path, monkeypatch):
    for content, onto, message in [
        ("", None, "holds no diff"),
        ("<html>Not found</html>", None, "holds no diff"),
        (as_thread(history.series)[:-30], None, "cut short"),
        (history.series + history.series.replace("[PATCH ", "[PATCH v2 "), None, "more than one series"),
        (
            history.series + as_base64_mail(history.diff).replace("From: ", "From x Mon Sep 17 00:00:00 2001\nFrom: "),
            None,
            "more than one",
        ),
        (history.diff, history.tip, "already part of"),
        (history.series.replace("-try", "-other"), None, '(?s)"mm: fix" in .* does not apply.*mm/a.c'),
        (history.diff.replace("mm/new.c", "../new.c"), None, "does not apply"),
    ]:
        with pytest.raises(UsageError, match=message):
            apply(history, tmp_path, content, onto)
    with pytest.raises(UsageError, match="Cannot read"):
        apply_all(history, tmp_path / "missing")
    monkeypatch.setattr(patches, "LARGEST_PATCH_MB", 1)
    for pack in (bytes, gzip.compress):
        with pytest.raises(UsageError, match="over 1 MB"):
            apply(history, tmp_path, pack(history.diff.encode() + b"\n" * 2**20))


def test_a_series_may_lie_in_several_files_a_folder_a_maildir_or_a_pipe(history, tmp_path, monkeypatch):
    cover, first, second = mails_of(history.series)
    files = {"out/0000-cover.patch": cover, "out/0001-a.patch": first, "out/0002-b.PATCH": second, "out/notes": "x"}
    files |= {"box/cur/1": second, "box/new/2": first}
    files |= {"quilt/series": "# Fixes\nz\n\nb/a -p1\n", "quilt/z": history.git("show", "HEAD~") + "\n"}
    files |= {"quilt/b/a": history.git("show", "HEAD") + "\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(history.series.encode())))
    folders = [[tmp_path / name] for name in ("out", "box", "quilt")]
    for places in (*folders, sorted(tmp_path.glob("out/0*"), reverse=True), [patches.STANDARD_INPUT]):
        assert history.repository.tree_of(apply_all(history, *places)) == history.repository.tree_of(history.tip)
    with pytest.raises(UsageError, match="notes holds no diff"):
        apply_all(history, *tmp_path.glob("out/*"))
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="empty holds no diff"):
        apply_all(history, tmp_path / "empty")


def adding(name, headers="", tags="PATCH"):
    head = f"From x Mon Sep 17 00:00:00 2001\nFrom: a@localhost\nSubject: [{tags}] add {name}\n{headers}"
    return f"{head}\nWhy.\n---\n--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+x\n\n".encode()


def added_by(history, commit):
    return history.repository.git("diff-tree", "--name-only", history.base, commit).split()


def test_every_file_of_a_folder_is_applied_or_named(history, tmp_path, caplog):
    folder = tmp_path / "series"
    (folder / "v1").mkdir(parents=True)
    files = {"0001-a.patch": adding("a"), "0002-b.patch.gz": gzip.compress(adding("b")), "0003-c": adding("c")}
    files |= {"d.xz": lzma.compress(adding("d")), "e.txt": bz2.compress(adding("e"))}
    for name, content in (files | {"README": b"Hello", "0001-a.patch~": adding("a")}).items():
        (folder / name).write_bytes(content)
    assert added_by(history, apply_all(history, folder)) == list("abcde")
    assert all(f"left out {folder / name}," in caplog.text for name in ("README", "0001-a.patch~", "v1"))
    for name, content in {"0004-f": b"", "f.patch.zst": b"\x28\xb5\x2f\xfd", "f.diff": b"<html>"}.items():
        (folder / name).write_bytes(content)
        with pytest.raises(UsageError, match=f"{name} holds no diff"):
            apply_all(history, folder)
        (folder / name).unlink()


@pytest.mark.parametrize(
    "second",
    [
        adding("b", 'Content-Type: multipart/signed; micalg=pgp-sha256;\n boundary="gone"\n'),
        adding("b", "Content-Transfer-Encoding: base64\n"),
        adding("b", tags="PATCH 6.0/6.1"),
    ],
    ids=["stale multipart", "stale base64", "branches that look like a cover letter's number"],
)
def test_no_mail_of_a_mailbox_is_lost(history, tmp_path, second):
    assert added_by(history, apply(history, tmp_path, adding("a") + second + adding("c"))) == list("abc")


def test_a_member_without_a_diff_is_refused_by_name(history, tmp_path):
    with pytest.raises(UsageError, match=r'no diff in "\[PATCH\] add b"'):
        apply(history, tmp_path, adding("a") + adding("b").partition(b"---")[0] + b"\n" + adding("c"))


def test_part_of_a_series_is_taken_with_a_warning(history, tmp_path, caplog):
    apply(history, tmp_path, mails_of(history.series)[1])
    assert "has 2 patches, and only [1] were given" in caplog.text


def test_a_reply_that_is_named_is_applied_and_two_versions_are_refused(history, tmp_path):
    _, first, second = mails_of(history.series)
    files = {"a": first, "b": second.replace("Subject: ", "Subject: Re: "), "c": first.replace("PATCH", "PATCH v2")}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    commit = apply_all(history, tmp_path / "a", tmp_path / "b")
    assert history.repository.tree_of(commit) == history.repository.tree_of(history.tip)
    with pytest.raises(UsageError, match='v1 and v2 of "mm: try"'):
        apply_all(history, tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize("prefix", ["", "b/", "linux-new/"])
def test_a_new_file_lands_in_its_folder(history, tmp_path, prefix):
    commit = apply(history, tmp_path, f"--- /dev/null\n+++ {prefix}mm/new.h\n@@ -0,0 +1 @@\n+x\n")
    assert history.repository.read(commit, "mm/new.h") == b"x\n"


@pytest.fixture
def edited(tmp_path):
    edited = History(tmp_path / "linux")
    files = {"mm/a.c": numbered_lines(), "mm/b.c": "b\n", "gone.c": "x\n", "logo": b"\0\1", ".gitignore": "*.mod.c\n"}
    edited.head = edited.commit("Base", files)
    return edited


@pytest.mark.parametrize("kind", ["clone", "split index", "linked work tree"])
def test_it_is_what_git_commit_all_records_and_the_clone_is_untouched(edited, tmp_path, kind, caplog):
    tree = edited.folder
    if kind == "linked work tree":
        edited.git("worktree", "add", tree := tmp_path / "linked")
    repository = Repository.open(tmp_path / "home", tree / "mm")
    assert commit_work_tree(repository) == edited.head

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

    before = snapshot(edited.folder), snapshot(tree)
    commit = commit_work_tree(repository)
    assert (snapshot(edited.folder), snapshot(tree)) == before
    assert "does not track them: mm/forgotten.c. " in caplog.text
    git(tree, "commit", "--all", "-m", "Mine")
    assert repository.tree_of(commit) == git(tree, "rev-parse", "HEAD^{tree}")


def test_programs_that_the_clones_configuration_names_do_not_run(edited, tmp_path):
    (edited.folder / ".gitattributes").write_text("* filter=mine diff=mine\n")
    for key in ("filter.mine.clean", "diff.mine.textconv", "diff.external", "core.fsmonitor"):
        edited.git("config", key, f"touch {tmp_path}/ran; cat")
    (edited.folder / "mm/b.c").write_text("c\n")
    repository = Repository.open(tmp_path / "home", edited.folder)
    assert repository.read(commit_work_tree(repository), "mm/b.c") == b"c\n"
    assert not (tmp_path / "ran").exists()


def test_a_bare_clone_and_an_open_conflict_are_refused(edited, tmp_path):
    edited.git("clone", "--bare", ".", tmp_path / "bare.git")
    with pytest.raises(UsageError, match="has no work tree"):
        commit_work_tree(Repository.open(tmp_path / "home", tmp_path / "bare.git"))
    blob = edited.git("rev-parse", "HEAD:mm/b.c")
    edited.git("update-index", "--index-info", stdin=f"0 {'0' * 40}\tmm/b.c\n100644 {blob} 2\tmm/b.c\n")
    with pytest.raises(UsageError, match=r"Resolve mm/b\.c first"):
        commit_work_tree(Repository.open(tmp_path / "home", edited.folder))


def test_a_file_system_without_modes_makes_no_edits_and_converted_line_ends_are_refused(edited, tmp_path):
    repository = Repository.open(tmp_path / "home", edited.folder)
    edited.git("config", "core.fileMode", "false")
    (edited.folder / "mm/b.c").chmod(0o755)
    assert commit_work_tree(repository) == edited.head
    edited.git("config", "core.autocrlf", "yes")
    with pytest.raises(UsageError, match="autocrlf"):
        commit_work_tree(repository)
