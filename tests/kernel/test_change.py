from pydantic import TypeAdapter

from patchwatt.kernel.change import FileChange, Hunk, change_between
from patchwatt.kernel.repository import Repository
from tests.support.git import History, numbered_lines


def test_files_and_lines_of_every_kind(settings, tmp_path):
    history = History(tmp_path / "linux")
    files = {"a.c": numbered_lines(), "blob": b"\0a", "link": "1\n2\n", "old.c": "moved\n", "run.sh": "true\n"}
    pre = history.commit("Pre", files)
    (history.folder / "run.sh").chmod(0o755)
    (history.folder / "link").unlink()
    (history.folder / "link").symlink_to("a.c")
    edited = numbered_lines(line2="x\ny", line20="line 20\nz").replace("line 10\n", "")
    lookalike = "diff --git a/x b/x\n@@ -1 +1 @@\n"
    post = history.commit("Post", {"a.c": edited, "blob": b"\0b", "old.c": None, "new.c": "moved\n", 'é "*': lookalike})
    repository = Repository.open(settings.home, history.folder)

    change = change_between(repository, pre, post)

    assert change == (
        FileChange("a.c", "modified", (Hunk(2, 1, 2, 2), Hunk(10, 1, 10, 0), Hunk(20, 0, 21, 1))),
        FileChange("blob", "modified", ()),
        FileChange("link", "modified", (Hunk(1, 2, 0, 0), Hunk(0, 0, 1, 1))),
        FileChange("new.c", "added", (Hunk(0, 0, 1, 1),)),
        FileChange("old.c", "deleted", (Hunk(1, 1, 0, 0),)),
        FileChange("run.sh", "modified", ()),
        FileChange('é "*', "added", (Hunk(0, 0, 1, 2),)),
    )
    assert (change[0].pre_lines, change[0].post_lines) == ((2, 10), (2, 3, 21))
    assert change_between(repository, pre, pre) == ()
    stored = TypeAdapter(tuple[FileChange, ...])
    assert stored.validate_json(stored.dump_json(change)) == change


def test_a_changed_member_names_its_structure(settings, tmp_path):
    history, source = (
        History(tmp_path / "linux"),
        "struct page {\n\tint flags;\n};\n\nstruct ops table = {\n\t.a = 1,\n};\n",
    )
    pre = history.commit("Pre", {"a.h": source})
    edits = {
        ("struct page",): ("\tint flags;\n", "\tint flags;\n\t/* new */\n\tunsigned long private[2]; /* two */\n"),
        (): (
            "\tint flags;\n};\n\nstruct ops table = {\n",
            "\t/* bits; */\n\tint flags;\n};\n\nstruct ops table = {\n\t.b = 2,\n",
        ),
    }
    posts = {names: history.commit("Post", {"a.h": source.replace(*edit)}) for names, edit in edits.items()}
    repository = Repository.open(settings.home, history.folder)
    assert [change_between(repository, pre, post)[0].structures for post in posts.values()] == list(posts)
