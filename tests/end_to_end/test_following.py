"""The real stack on the stand-in kernel: a backfill from the UI's form, and a new CVE that nobody asks for."""

import subprocess
from dataclasses import replace

import pytest

from patchwatt.deploy.stack import api
from patchwatt.pipeline.database.connection import connect
from patchwatt.pipeline.database.postgres import database_url
from tests.support import tiny
from tests.support.airflow import trigger
from tests.support.vulns import Vulns

pytestmark = pytest.mark.stack

NEW = "CVE-2026-0001"


def commit_unbuilt_changes(linux, count):
    """That many commits in a row, each to a file outside the build."""
    source = (linux.path / "fs/omfs/inode.c").read_text()
    stream = []
    for number in range(count):
        content = f"{source}int omfs_{number};\n"
        stream += ["commit refs/heads/history", "committer tests <tests@patchwatt.invalid> 0 +0000", "data 4", "omfs"]
        stream += [f"from {linux.base}"] * (number == 0)
        stream += ["M 644 inline fs/omfs/inode.c", f"data {len(content)}", content]
    subprocess.run(["git", "-C", linux.path, "fast-import", "--quiet"], input="\n".join(stream), text=True, check=True)
    return linux.git("rev-list", "--reverse", f"{linux.base}..history").split()


@pytest.mark.parametrize("size", [100, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_backfill_drains_while_a_new_cve_reaches_its_verdict_unasked(patchwatt, linux, tmp_path, size):
    feed = Vulns(tmp_path / "vulns")
    edits = [
        tiny.SLOW_FORK,
        tiny.COLD_FILE_FIX,
        replace(tiny.HOT_FIX, new="\tno_such_lock++;"),
        tiny.MACRO_FIX,
        tiny.INLINE_FIX,
        tiny.LAYOUT_FIX,
    ]
    commits = [linux.commit(edit, parent=linux.base) for edit in edits] + [f"{number:040}" for number in range(1, 11)]
    commits = commit_unbuilt_changes(linux, size - len(commits)) + commits
    for number, commit in enumerate(commits, 10000):
        feed.publish(f"CVE-2024-{number}", {"6.2": commit})
    feed_repository = tiny.TinyLinux(feed.path)
    feed_repository.git("init", "--quiet")
    feed_repository.commit(subject="Publish")
    patchwatt.settings.file.write_text(
        f'repository = "{linux.path}"\nfeeds = ["{feed.path.as_uri()}"]\nsince = "6.3"\nschedule = "* * * * *"\n'
        'benchmarks = ["fork", "sock"]\npairs = 5\nmode = "emulated"\ncount_instructions = false\nmeasure = "all"\n'
    )
    patchwatt("up")

    with connect(database_url(patchwatt.settings)) as db:

        def funnel():
            return {row["outcome"]: row["cves"] for row in db.execute("select * from funnel")}

        patchwatt.wait_until(lambda: db.execute("select from cves").rowcount == size)
        assert funnel() == {}
        trigger(patchwatt.settings, "backfill", {"versions": "6.0..6.2"})
        patchwatt.wait_until(funnel)
        feed.publish(NEW, {"6.3": linux.commit(tiny.HOT_FIX)})
        feed_repository.commit(subject="Publish one more")

        patchwatt.wait_until(lambda: sum((now := funnel()).values()) == size + 1 and "pending" not in now)
        assert funnel() == {
            "commit not found": 10,
            "not in this build": size - 16,
            "did not compile": 1,
            "not exercised": 1,
            "measured": 5,
        }
        if size == 5000:  # a shorter backfill may be over before the feed is next read
            ends = "select max(finished_at) from jobs join fix_outcomes o on o.job_id = id where (cve_id = %s) = %s"
            new, last_of_backfill = (db.execute(ends, [NEW, is_new]).fetchone()["max"] for is_new in (True, False))
            assert new < last_of_backfill
        assert db.execute("select from jobs where state <> 'done' or attempts <> 1").rowcount == 0
    assert [row["benchmark"] for row in patchwatt.json("show", NEW)["verdicts"] if row["metric"] == "runtime"] == [
        "sock"
    ]
    assert patchwatt.tasks(state="failed") == []

    feed.path.rename(tmp_path / "gone")
    patchwatt.wait_until(lambda: api.get(patchwatt.settings, "dags/ingest_cves/dagRuns", state="failed")["dag_runs"])
    status = patchwatt.json("status")
    assert (status["known"], bool(status["feeds"][0]["error"])) == (size + 1, True)
