"""A password in the address of a repository or a feed is used, and goes nowhere else."""

import shutil

import pytest

from patchwatt.base.files import BUNDLE
from patchwatt.base.settings import load_settings
from patchwatt.feeds.fix import Fix
from patchwatt.kernel.repository import Repository
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.database import requests
from patchwatt.pipeline.database.connection import connect
from patchwatt.pipeline.database.schema import migrate
from tests.support.git import History, git, private_server


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    history = History(tmp_path / "private")
    history.first = history.commit("First", {"ours.csv": f"cve,commit\nCVE-2024-0001,{'a' * 40}\n"})
    return history


def files_with(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def rows_with(text, db):
    tables = [row["tablename"] for row in db.execute("select tablename from pg_tables where schemaname = 'public'")]
    return [
        name for name in tables if db.execute(f"select from {name} t where strpos(t::text, %s) > 0", [text]).rowcount
    ]


@pytest.mark.parametrize(("written", "sent"), [("me:hunter%402", "me:hunter@2"), ("hunter-token", "hunter-token:")])
def test_a_login_is_sent_and_can_be_changed(cli, db, history, settings, monkeypatch, written, sent):
    logins = [sent]
    with private_server(history.folder, logins) as (address, command_lines):
        for login in (written, "me:hunter3"):
            for setting in ("REPOSITORY", "FEEDS"):
                monkeypatch.setenv(f"PATCHWATT_{setting}", f"http://{login}@{address}")
            reply = cli("ingest")
            assert "hunter" not in reply.out + reply.err
            logins[0] = "me:hunter3"
        (request,) = requests.standing(db)
        second = history.commit("Second")
        with open_context(load_settings()) as worker:
            assert worker.repository(request.target.repository, fetched=True).find_commits([second])
    assert command_lines
    assert "hunter" not in "".join(command_lines)
    assert len(list(settings.home.rglob("mirror.git"))) == 1
    assert (files_with("hunter", settings.home), rows_with("hunter", db)) == ([], [])


def test_the_mirrors_of_earlier_passwords_become_one_without(cli, db, history, settings):
    commits = []
    for number in "12":
        commits.append(history.commit(number))
        old = settings.home / f"mirrors/linux-{number}/mirror.git"
        git(history.folder, "clone", "--bare", ".", old)
        git(old, "config", "remote.origin.url", f"https://me:hunter{number}@example.invalid/linux.git")
        history.git("reset", "--hard", history.first)
    cli("cves")
    repository = Repository.if_mirrored(settings.home, "https://example.invalid/linux.git")
    assert list(repository.find_commits(commits)) == commits
    assert (list(settings.home.rglob("mirror.git")), files_with("hunter", settings.home)) == ([repository.git_dir], [])


def test_what_the_last_release_stored_loses_its_passwords_and_huge_titles(database_url, tmp_path):
    for file in (BUNDLE / "sql").glob("*.sql"):
        if file.name < "032":
            shutil.copy(file, tmp_path)
    one, cve = "1" * 64, "CVE-2024-0001"
    with connect(database_url) as db:
        migrate(db, tmp_path)
        db.execute(
            f"""insert into configs values ('{one}', 'small', '{{}}');
                insert into plans values ('{one}', '{{}}');
                insert into cves select '{cve}', 'published', title, null, '{{}}', jsonb_build_object('title', title)
                    from repeat('x', 100000) title;
                insert into targets values ('{one}', 'https://me:hunter2@host/linux', 'mainline', '{one}', '{one}');
                insert into bases select repository, '6.1', config_id, '{"a" * 40}' from targets;
                insert into comparisons (id, name, repository, config_id, pre_commit, post_commit, files, place,
                                         pre_options, post_options)
                    select config_id, 'a', repository, config_id, commit, commit, '{{}}', '{{}}', '', '' from bases;
                insert into requests (kind, scope, target_id, priority) values ('follow', '', '{one}', 20)"""
        )
        migrate(db)
        assert (rows_with("hunter", db), rows_with("x" * 501, db)) == ([], [])
        (request,) = requests.standing(db)
        assert request.target.repository == "https://host/linux"
        assert requests.activate(db, "follow", "", request.target) == request
        assert requests.want(db, request, {cve: Fix(("a" * 40,))}) == [cve]
