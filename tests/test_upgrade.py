"""What a released version stored opens whole, and what its manual showed still works. That version really runs."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

from patchwatt.base.files import BUNDLE
from patchwatt.base.settings import Settings, load_settings
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.database import comparisons, postgres
from patchwatt.pipeline.database.backlog import EVERYTHING
from patchwatt.pipeline.database.connection import column_of, connect
from patchwatt.pipeline.queue.worker import drain
from patchwatt.ui.cli.main import load_command
from tests.support import tiny
from tests.support.pipeline import CommandLine, write_fixes

pytestmark = pytest.mark.machine

RELEASES = {"version 1": "9ea8f12"}
"""The commit of each format version."""

MEASURED, NOT_BUILT, BROKEN, WAITING = CVES = [f"CVE-2024-000{number}" for number in range(1, 5)]
EDITS = (tiny.HOT_FIX, tiny.UNBUILT_FIX, tiny.DOES_NOT_COMPILE, tiny.SLOW_FORK)
SETTINGS = {"mode": "emulated", "audit_pct": 0, "pairs": 5, "benchmarks": "sock,fork", "count_instructions": "false"}
SETTINGS |= {"measure": "all"}
QUESTIONS = [("cves",), ("status",), ("show", MEASURED), ("show", "options"), ("analyze",), ("export", "verdicts")]
FIGURES = ("comparison", "benchmark", "metric", "overhead_pct", "n_pre", "n_post", "p_mannwhitney", "family_size")

RUN_ALL = """
import contextlib, io, json, pathlib, sys
from patchwatt.cli.main import main

unlink = pathlib.Path.unlink
pathlib.Path.unlink = lambda path, **how: path.parent.name == "spool" or unlink(path, **how)  # as if it was killed
printed = []
for words in json.loads(sys.argv[1]):
    sys.argv = ["patchwatt", *words]
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            main()
        except SystemExit as end:
            assert not end.code, words
    printed.append(out.getvalue())
print(json.dumps(printed))
"""


@dataclass(frozen=True)
class Release:
    code: Path
    folder: Path
    environment: dict
    answers: dict
    views: dict

    def manual(self, page):
        return (self.code / "docs" / page).read_text()


@contextmanager
def database_of(home):
    with connect(postgres.database_url(Settings(home=home))) as db:
        yield db


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """A home with CVEs, samples, verdicts, waiting jobs and a spool; its backup; and its samples file."""
    folder, code = tmp_path_factory.mktemp("old"), tmp_path_factory.mktemp("code")
    archive = subprocess.run(["git", "-C", BUNDLE, "archive", RELEASES[request.param]], capture_output=True)
    if archive.returncode:
        pytest.skip("This copy lacks the history, and so the released code.")
    subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)

    linux = tiny.TinyLinux.create(folder / "linux")
    fixes = {cve: linux.commit(edit, parent=linux.base) for cve, edit in zip(CVES, EDITS, strict=True)}
    guest = {key: Settings.model_fields[key].default for key in ("debian_mirror", "debian_keyring")}
    places = {"repository": linux.path, "lock_dir": folder / "locks", "sysfs": folder / "no-sysfs"}
    chosen = SETTINGS | guest | places | {"guest_cache": folder / "guests"}
    environment = {f"PATCHWATT_{key.upper()}": str(value) for key, value in chosen.items()}
    environment["CCACHE_DIR"] = str(folder / "ccache")
    commands = [
        ("ingest", write_fixes(folder / "fixes.csv", fixes)),
        ("run", MEASURED, NOT_BUILT, BROKEN),
        ("compare", "--pre", "v6.1", "--post", "v6.1", "--post-options", "a=1", "--name", "options"),
        ("run", WAITING, "--no-wait"),
        ("export", "--output", folder / "samples.csv"),
        ("backup", folder / "backup"),
        *((*words, "--format", "json") for words in QUESTIONS),
    ]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PATCHWATT_")}
    try:
        done = subprocess.run(
            [sys.executable, "-c", RUN_ALL, json.dumps(commands, default=str)],
            env=inherited | environment | {"PATCHWATT_HOME": str(folder / "home"), "PYTHONPATH": str(code)},
            cwd=code,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        answers = dict(zip(QUESTIONS, map(json.loads, json.loads(done.stdout)[-len(QUESTIONS) :]), strict=True))
        documented = (code / "docs/data-model.md").read_text().partition("## Tables")[0]
        with database_of(folder / "home") as db:
            views = {name: contents(db, name) for name in re.findall(r"(?m)^\| `(\w+)` \|", documented)}
        yield Release(code, folder, environment, answers, views)
    finally:
        postgres.stop(Settings(home=folder / "home"))


def contents(db, view):
    rows = db.execute(f"select * from {view}")
    return {column.name: column.type_code for column in rows.description}, rows.fetchall()


def keys_of(value, path=""):
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, path)}
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in {f"{path}.{name}"} | keys_of(each, f"{path}.{name}")}
    return set()


def only(columns, rows):
    return sorted(([row[column] for column in columns] for row in rows), key=str)


@pytest.fixture
def today(release, monkeypatch):
    for name, value in release.environment.items():
        monkeypatch.setenv(name, value)
    return CommandLine()


def assert_is_whole(release, cli, home):
    for question, old in release.answers.items():
        assert keys_of(old) - keys_of(cli.json(*question)) == set(), question
    assert only(FIGURES, cli.json("analyze")) == only(FIGURES, release.answers["analyze",]) != []
    assert [cli.outcomes()[cve] for cve in (MEASURED, BROKEN)] == ["measured", "did not compile"]
    old, new = (release.folder / "samples.csv").read_text().splitlines(), cli("export").out.splitlines()
    assert all(f"{now},".startswith(f"{then},") for now, then in zip(new, old, strict=True))
    assert len(release.views) == 9
    with database_of(home) as db:
        for view, (columns, rows) in release.views.items():
            columns_now, rows_now = contents(db, view)
            assert (columns.items() <= columns_now.items(), len(rows_now)) == (True, len(rows)), view
            if view.startswith("valid_"):
                assert only(columns, rows_now) == only(columns, rows)

    with open_context(load_settings()) as context:
        stored = column_of(context.db, "select id from plans")
        assert [comparisons.get_plan(context.db, each).id for each in stored] == stored
        drain(context, EVERYTHING)
    assert cli.outcomes()[WAITING] == "measured"
    ended = cli.json("run", WAITING, NOT_BUILT, MEASURED)
    assert {row["cve"]: row["outcome"] for row in ended} == {
        WAITING: "measured",
        NOT_BUILT: "not in this build",
        MEASURED: "measured",
    }


def test_a_home_opens_whole_finishes_its_waiting_jobs_and_delivers_its_spool(release, today, monkeypatch):
    monkeypatch.setenv("PATCHWATT_HOME", str(home := release.folder / "home"))
    # The spool's rows have reached the database already, so one sample is given as a new one.
    file = next(each for each in sorted(home.glob("spool/*.json")) if "energy_missing" in each.read_text())
    parcel, new_id = json.loads(file.read_text()), str(uuid4())
    sample = next(each for each in parcel["records"] if "energy_missing" in each)
    sample |= {"id": new_id, "block": 99, "invalid": "late"}
    file.write_text(json.dumps(parcel))

    assert_is_whole(release, today, home)

    with database_of(home) as db:
        assert db.execute("select seconds from samples where id = %s", [new_id]).fetchall() == [
            {"seconds": sample["seconds"]}
        ]
    assert list(home.glob("spool/*.json")) == []


def test_a_backup_is_restored_whole(release, today, tmp_path):
    try:
        today("restore", release.folder / "backup")
        assert_is_whole(release, today, tmp_path / "home")
    finally:
        postgres.stop(Settings(home=tmp_path / "home"))


def test_a_samples_file_gives_the_same_figures(release, today):
    found = today.json("analyze", release.folder / "samples.csv")
    assert only(FIGURES, found) == only(FIGURES, release.answers["analyze",])


def test_every_command_option_and_setting_of_the_manual_is_still_there(release):
    synopsis = release.manual("commands.md").partition("## Every option")[2].split("```")[1].removeprefix("text\n")
    lines = synopsis.replace("\n    ", " ").splitlines()
    for line in lines:
        known = {option for parameter in load_command(line.split()[0]).params for option in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line)) <= known, line
    firsts = re.findall(r"(?m)^\| (`.*?) \|", release.manual("settings.md"))
    settings = set(re.findall(r"`([a-z0-9_]+)`", " ".join(firsts)))
    assert (len(lines), len(settings) > 50, settings - Settings.model_fields.keys()) == (29, True, set())
