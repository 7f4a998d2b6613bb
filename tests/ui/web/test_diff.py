"""Hit counts stand beside the right lines."""

from dataclasses import fields

from patchwatt.base.settings import load_settings
from patchwatt.estimate.results import Hits, LineHits
from patchwatt.kernel.repository import Repository
from patchwatt.pipeline.results.evidence import Compared
from patchwatt.ui.web.pages.diff import annotated_diff
from tests.support import tiny


def compared(linux, pre, post, files):
    known = {"repository": str(linux.path), "pre_commit": pre, "post_commit": post, "files": files}
    return Compared(**{each.name: known.get(each.name) for each in fields(Compared)})


def test_hits_stand_beside_their_lines(linux, settings, tmp_path):
    file = linux.path / "a b.c"
    file.write_text("one\n-- two\nthree\x0cstill three\nfour\n")
    pre = linux.commit(subject="Add")
    file.write_text("zero\none\n++ two\nthree\x0cstill three\nfour")
    pair = compared(linux, pre, linux.commit(subject="Edit"), ["a b.c"])
    hits = [LineHits("a b.c", line, side, line * 10) for side, line in (("pre", 2), ("post", 3), ("post", 5))]

    def lines():
        diff = annotated_diff(settings, pair, [Hits("fork", 80, lines=hits)])
        return diff["has_text"], [(line.kind, line.text, line.hits["fork"]) for line in diff["lines"] if line.hits]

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
    pair = compared(linux, linux.base, linux.commit(subject="Many"), names)
    Repository.open(settings.home, linux.path)
    hits = [LineHits(path, 1, "post", count) for path, count in (("25.c", 5), ("28.c", 90))]
    diff = annotated_diff(settings, pair, [Hits("fork", 95, lines=hits)])
    assert [line.text for line in diff["lines"] if line.kind == "file"] == ["28.c", "25.c", *names[:18]]
