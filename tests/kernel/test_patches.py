import base64

import pytest

from patchwatt.errors import UsageError
from patchwatt.kernel import patches
from patchwatt.kernel.fixes import apply_patch
from patchwatt.kernel.repository import Repository
from tests.support.git import History, numbered_lines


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
    return apply_patch(history.repository, onto or history.base, tmp_path / "fix.patch")


def arrived_backwards(series):
    return "".join(f"From {mail}" for mail in reversed(f"\n{series}".replace("\nFrom ", "\n\0").split("\0")[1:]))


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
        (history.diff, history.tip, "already part of"),
        (history.series.replace("-try", "-other"), None, '(?s)"mm: fix" in .* does not apply.*mm/a.c'),
        (history.diff.replace("mm/new.c", "../new.c"), None, "does not apply"),
    ]:
        with pytest.raises(UsageError, match=message):
            apply(history, tmp_path, content, onto)
    with pytest.raises(UsageError, match="Cannot read"):
        apply_patch(history.repository, history.base, tmp_path / "missing")
    monkeypatch.setattr(patches, "LARGEST_PATCH_MB", 1)
    with pytest.raises(UsageError, match="over 1 MB"):
        apply(history, tmp_path, history.diff + "\n" * 2**20)
