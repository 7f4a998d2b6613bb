"""Following feeds: what wakes the pipeline, and what must not."""

import json
import subprocess
import sys

import pytest

from patchwatt.base.settings import load_settings
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.database import backlog
from patchwatt.pipeline.kinds import Kind
from patchwatt.pipeline.queue.worker import drain
from patchwatt.pipeline.requests.submit import request_cves
from tests.support import tiny
from tests.support.pipeline import write_fixes
from tests.support.vulns import Vulns


@pytest.fixture
def feed(cli, linux, tmp_path, monkeypatch):
    vulns = Vulns(tmp_path / "vulns")
    monkeypatch.setenv("PATCHWATT_FEEDS", str(vulns.path))
    monkeypatch.setenv("PATCHWATT_REPOSITORY", str(linux.path))
    monkeypatch.setenv("PATCHWATT_BENCHMARKS", "sock")
    return vulns


def work():
    with open_context(load_settings()) as context:
        drain(context, backlog.EVERYTHING)


def queued(db):
    return [job.name for job in backlog.waiting(db, backlog.EVERYTHING, list(Kind), 100)]


def row_versions(db):
    tables = ("feeds", "feed_records", "cves", "fixes", "requests", "requested_fixes", "jobs")
    return {table: db.execute(f"select ctid::text, xmin::text from {table} order by 1").fetchall() for table in tables}


def test_the_first_ingest_starts_at_the_named_release_and_the_second_changes_no_row(cli, db, feed, monkeypatch):
    monkeypatch.setenv("PATCHWATT_SINCE", "6.9")
    for number, version in enumerate(["6.8", "6.9", "6.10"], 1):
        feed.publish(f"CVE-2024-000{number}", {version: str(number) * 40})
    cli("ingest")
    assert queued(db) == ["CVE-2024-0002", "CVE-2024-0003"]
    before = row_versions(db)
    cli("ingest")
    assert row_versions(db) == before


def test_without_a_starting_release_only_news_is_followed(cli, db, feed, monkeypatch):
    feed.publish("CVE-2024-0001", {"6.2": "1" * 40})
    feed.publish("CVE-2024-0002", {"6.2": "2" * 40})
    cli("ingest")
    assert queued(db) == []

    feed.publish("CVE-2024-0001", {"6.2": "1" * 40}, description="Reworded.")
    feed.publish("CVE-2024-0002", {"6.2": "a" * 40})
    feed.publish("CVE-2024-0003", {"6.3": "3" * 40})
    (report,) = cli.json("ingest")
    assert (report["new"], report["changed"], report["followed"]) == (1, 2, 2)
    assert sorted(queued(db)) == ["CVE-2024-0002", "CVE-2024-0003"]

    monkeypatch.setenv("PATCHWATT_PAIRS", "8")
    cli("ingest")
    assert sorted(queued(db)) == ["CVE-2024-0002", "CVE-2024-0003"]


def test_a_commit_that_only_the_sha1_file_names_is_part_of_the_fix(cli, feed):
    feed.publish("CVE-2024-0001", {"6.2": "1" * 40, "6.1.5": "2" * 40})
    next(feed.path.rglob("*.sha1")).write_text("".join(f"{digit * 40}\n" for digit in "213"))
    assert cli.json("ingest", "--dry-run")[0]["fixes"] == ["1" * 40, "3" * 40]


@pytest.mark.parametrize("order", [1, -1])
def test_a_rejection_by_another_cna_counts_for_known_cves_only(cli, tmp_path, order):
    rejected = [{"cveMetadata": {"cveId": f"CVE-2020-000{number}", "state": "REJECTED"}} for number in (1, 2)]
    (tmp_path / "list.json").write_text(json.dumps(rejected))
    (tmp_path / "history.json").write_text(json.dumps({"CVE-2020-0001": {"fixes": "1" * 40}}))
    cli("ingest", *[tmp_path / "list.json", tmp_path / "history.json"][::order])
    assert [(row["cve"], row["state"]) for row in cli.json("cves")] == [("CVE-2020-0001", "rejected")]


def test_what_a_public_feed_queued_as_a_teams_table_is_taken_back(cli, db, feed):
    feed.path.mkdir()
    write_fixes(feed.path / "list.txt", {"CVE-2004-0001": "a" * 40, "CVE-2004-0002": "b" * 40})
    cli("ingest")
    assert len(queued(db)) == 2
    feed.publish("CVE-2004-0001", {"3.6": "a" * 40})
    cli("ingest", "--accept-shrunk")
    assert queued(db) == []
    assert [row["format"] for row in db.execute("select record ->> 'format' as format from feed_records")] == [
        "kernel-vulns"
    ]
    assert [row["fixed_in"] for row in cli.json("cves")] == ["3.6", None]


def write_cna_record(path, backport, *releases):
    """Of its two backports, at most one has a version."""
    fixes = {"a" * 40: "1" * 40, "b" * 40: backport, "c" * 40: "3" * 40}
    versions = [{"version": cause, "lessThan": fix, "versionType": "git"} for cause, fix in fixes.items()]
    versions += [*releases, {"version": "6.2"}, {"version": "6.3", "versionType": "original_commit_for_fix"}]
    metadata = {"cveId": "CVE-2023-0001", "assignerShortName": "Linux"}
    path.write_text(
        json.dumps({"cveMetadata": metadata, "containers": {"cna": {"affected": [{"versions": versions}]}}})
    )


def ingested(db):
    with open_context(load_settings()) as context:
        request_cves(context, ["CVE-2023-0001"])
        drain(context, backlog.EVERYTHING, kinds=[Kind.INGEST])
    return db.execute("select outcome, commits from cve_outcomes").fetchone()


@pytest.mark.parametrize(
    ("branch", "sublevel", "subject", "outcome"),
    [
        ("6.1.y", 136, "A fix", "pending"),
        ("6.1.y", 0, f"A fix\n\ncommit {'3' * 40} upstream.", "pending"),
        ("6.1.y", 0, "A fix in the next merge window", "not affected"),
        ("5.4.y", 136, "A fix", "not affected"),
    ],
)
def test_the_repository_shows_the_branch_of_a_backport_that_has_no_version(
    cli, db, feed, linux, monkeypatch, branch, sublevel, subject, outcome
):
    makefile = linux.path / "Makefile"
    makefile.write_text(makefile.read_text().replace("SUBLEVEL = 0", f"SUBLEVEL = {sublevel}"))
    backport = linux.commit(tiny.UNBUILT_FIX, subject=subject)
    write_cna_record(feed.path, backport)
    monkeypatch.setenv("PATCHWATT_BRANCH", branch)
    cli("ingest")
    row = ingested(db)
    assert row["outcome"] == outcome
    assert outcome != "pending" or row["commits"] == [backport]


def test_a_backport_without_a_version_is_taken_up_once_it_is_fetched(cli, db, feed, linux, monkeypatch, tmp_path):
    linux.git("clone", "--no-local", ".", tmp_path / "behind")
    monkeypatch.setenv("PATCHWATT_REPOSITORY", str(tmp_path / "behind"))
    makefile = linux.path / "Makefile"
    makefile.write_text(makefile.read_text().replace("SUBLEVEL = 0", "SUBLEVEL = 4"))
    backport = linux.commit(tiny.UNBUILT_FIX)
    write_cna_record(feed.path, backport, {"version": "6.1.5", "status": "unaffected"})
    monkeypatch.setenv("PATCHWATT_BRANCH", "6.1.y")
    cli("ingest")
    assert ingested(db)["outcome"] == "commit not found"
    linux.git("-C", tmp_path / "behind", "pull")
    cli("ingest")
    assert db.execute("select outcome from cve_outcomes").fetchall() == [{"outcome": "pending"}]
    assert ingested(db)["commits"] == [backport]


def test_a_missing_repository_does_not_keep_the_feeds_from_being_read(cli, feed, linux, tmp_path):
    feed.publish("CVE-2024-0001", {"6.2": "1" * 40})
    linux.path.rename(tmp_path / "moved")
    assert "does not exist" in cli("ingest", expect=2).err
    assert list(cli.outcomes()) == ["CVE-2024-0001"]


@pytest.mark.machine
def test_a_changed_fix_is_taken_again_and_a_rejected_cve_leaves_but_its_samples_stay(cli, db, feed, linux, monkeypatch):
    monkeypatch.setenv("PATCHWATT_SINCE", "6.2")
    feed.publish("CVE-2024-0001", {"6.2": linux.commit(tiny.HOT_FIX)})
    cli("ingest")
    work()
    feed.publish("CVE-2024-0001", {"6.2": linux.commit(tiny.UNBUILT_FIX)})
    feed.publish("CVE-2024-0002", {"6.2": "2" * 40})
    cli("ingest")
    feed.reject("CVE-2024-0002")
    cli("ingest")
    assert queued(db) == ["CVE-2024-0001"]
    work()

    shown = cli.json("show", "CVE-2024-0001")
    assert shown["outcome"] == "not in this build"
    assert [fix["outcome"] for fix in shown["cve"]["other_fixes"]] == ["measured"]
    assert cli.funnel() == {"not in this build": 1}
    feed.reject("CVE-2024-0001")
    cli("ingest")
    assert cli.funnel() == {}
    assert cli.json("show", "CVE-2024-0001")["outcome"] == "rejected"
    assert len(cli.json("export")) == 10
    assert "rejected" in cli.json("export", "verdicts")[0]["note"]


def test_a_backport_or_a_commit_that_arrives_later_wakes_its_cve(cli, feed, linux, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHWATT_BRANCH", "6.1.y")
    feed.publish("CVE-2024-0001", {"6.8": "1" * 40}, introduced_in="5.10")
    feed.publish("CVE-2024-0002", {"6.8": "2" * 40}, introduced_in="6.5")
    cli("ingest")
    assert list(cli.outcomes().values()) == ["not yet backported", "not affected"]

    linux.git("clone", "--quiet", linux.path, tmp_path / "stable")
    backport = tiny.TinyLinux(tmp_path / "stable").commit(tiny.UNBUILT_FIX)
    feed.publish("CVE-2024-0001", {"6.8": "1" * 40, "6.1.80": backport}, introduced_in="5.10")
    cli("ingest")
    work()
    assert cli.outcomes()["CVE-2024-0001"] == "commit not found"

    linux.git("pull", "--quiet", "--ff-only", tmp_path / "stable")
    cli("ingest")
    work()
    assert cli.outcomes()["CVE-2024-0001"] == "not in this build"


@pytest.mark.parametrize("left", [0, 10], ids=["empty", "cut short"])
def test_a_feed_that_shrinks_changes_nothing_and_fails_visibly(cli, db, feed, left):
    for number in range(1000, 1020):
        feed.publish(f"CVE-2024-{number}", {"6.2": str(number) * 10})
    cli("ingest")
    before = row_versions(db)
    feed.publish("CVE-2024-1000", {"6.2": "f" * 40})
    for file in feed.path.rglob("CVE-*"):
        if int(file.stem[-4:]) >= 1000 + left:
            file.unlink()

    assert str(feed.path) in cli("ingest", expect=3 if left else 2).err
    assert row_versions(db) | {"feeds": None} == before | {"feeds": None}
    assert "FAILED" in cli("status").out
    if left:
        cli("ingest", "--accept-shrunk")
        assert (len(cli.outcomes()), queued(db)) == (20, ["CVE-2024-1000"])
        assert "FAILED" not in cli("status").out


def test_one_bad_feed_or_record_does_not_lose_the_rest(cli, feed, tmp_path):
    feed.publish("CVE-2024-0001", {"6.2": "1" * 40})
    feed.publish("CVE-2024-0002", {"6.2": "2" * 40})
    next(feed.path.rglob("CVE-2024-0002.json")).write_text("{ torn")
    reply = cli("ingest", tmp_path / "absent.csv", feed.path, "--format", "json", expect=2)
    assert "absent.csv" in reply.err and "CVE-2024-0002" in reply.err
    assert [report["source"] for report in json.loads(reply.out)] == [str(feed.path)]
    assert "CVE-2024-0001" in cli.outcomes()


def test_cves_filters(cli, feed):
    feed.publish("CVE-2024-0001", {"4.9": "1" * 40}, file="net/core/sock.c", description="A leak of 100%.")
    feed.publish("CVE-2024-0002", {"4.10": "2" * 40}, file="net/core_ext/a.c")
    feed.publish("CVE-2024-10000", {"5.0": "3" * 40}, file="fs/pipe.c")
    cli("ingest")
    cli("run", "CVE-2024-10000")

    def listed(*words):
        return [int(row["cve"][9:]) for row in cli.json("cves", *words)]

    assert listed() == [1, 2, 10000]
    assert listed("--range", "4.10..") == [2, 10000]
    assert listed("--subsystem", "net") == [1, 2]
    assert listed("--subsystem", "net/core/") == [1]
    assert listed("--text", "LEAK") == listed("--text", "%") == [1]
    assert listed("--outcome", "Commit-Not-Found") == [10000]


def test_ingesting_loads_no_pandas():
    """That would add a hundred megabytes to the command and to each task."""
    modules = "patchwatt.ui.cli.cves, patchwatt.pipeline.jobs.ingest, patchwatt.pipeline.queue.tasks"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'pandas' not in sys.modules"], check=True)
