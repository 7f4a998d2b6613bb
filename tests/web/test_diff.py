"""Hit counts stand beside the right lines."""

from patchwatt.kernel.repository import Repository
from patchwatt.settings import load_settings
from patchwatt.web.pages.diff import annotated_diff
from tests.support import tiny


def test_hits_stand_beside_their_lines(linux, settings, tmp_path):
    file = linux.path / "a b.c"
    file.write_text("one\n-- two\nthree\x0cstill three\nfour\n")
    pre = linux.commit(subject="Add")
    file.write_text("zero\none\n++ two\nthree\x0cstill three\nfour")
    pair = {
        "repository": str(linux.path),
        "pre_commit": pre,
        "post_commit": linux.commit(subject="Edit"),
        "files": ["a b.c"],
    }
    hits = [
        {"path": "a b.c", "side": side, "line": line, "hits": line * 10}
        for side, line in (("pre", 2), ("post", 3), ("post", 5))
    ]

    def lines():
        diff = annotated_diff(settings, pair, [{"name": "fork", "hits": 80, "lines": hits}])
        return diff["has_text"], [
            (line["kind"], line["text"], line["hits"]["fork"]) for line in diff["lines"] if line["hits"]
        ]

    assert lines() == (False, [("removed", "", 20), ("added", "", 30), ("added", "", 50)])
    assert not (tmp_path / "home").exists(), "a page never starts a clone"
    Repository.open(tmp_path / "home", linux.path)
    assert lines() == (True, [("removed", "-- two", 20), ("added", "++ two", 30), ("added", "four", 50)])


def test_the_diff_of_a_repository_whose_address_has_a_password(site, invented, linux):
    source = f"file://user:hunter2@localhost{linux.path}"
    fix = linux.commit(tiny.HOT_FIX)
    Repository.open(load_settings().home, source)
    invented.execute(
        """update comparisons c set files = %s, (pre_variant, post_variant) = (
               select add_variant('', null, %s, %s, config_id), add_variant('', null, %s, %s, config_id)
               from variants where id = c.pre_variant) where files <> '{}'""",
        [[tiny.HOT_FIX.path], source, linux.base, source, fix],
    )
    reply = site.get("/show.json", params={"name": invented.execute("select cve from cve_costs").fetchone()["cve"]})
    assert reply.json()["diff"]["has_text"] and "hunter2" not in reply.text


def test_of_many_files_the_busiest_come_first(linux, settings):
    names = [f"{number:02}.c" for number in range(30)]
    for name in names:
        (linux.path / name).write_text("x\n")
    pair = {"repository": str(linux.path), "pre_commit": linux.base, "post_commit": linux.commit(subject="Many")}
    Repository.open(settings.home, linux.path)
    hits = [{"path": path, "side": "post", "line": 1, "hits": count} for path, count in (("25.c", 5), ("28.c", 90))]
    diff = annotated_diff(settings, pair | {"files": names}, [{"name": "fork", "hits": 95, "lines": hits}])
    assert [line["text"] for line in diff["lines"] if line["kind"] == "file"] == ["28.c", "25.c", *names[:18]]
