import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest

from patchwatt.base.errors import InfraError
from patchwatt.base.processes import is_alive
from patchwatt.base.settings import Settings
from patchwatt.pipeline.database import postgres
from tests.support import tiny
from tests.support.postgres import database_url, postgres_server  # noqa: F401


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A home with an awkward name, in a folder that is closed to other users."""
    closed = tmp_path_factory.mktemp("closed")
    closed.chmod(0o700)
    settings = Settings(home=closed / ('a user\'s "long" hôme $PATH ' * 6))
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: postgres.Server(settings.home).start(), range(3)))
        assert closed.stat().st_mode & 0o777 == 0o700
        yield settings
    finally:
        postgres.stop(settings)


def ask(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def pid_file(settings):
    return settings.home / "stack/postgres/postmaster.pid"


def server_processes(settings):
    postmaster = psutil.Process(int(pid_file(settings).read_text().split()[0]))
    return [postmaster, *postmaster.children()]


def test_a_configured_server_is_used_and_none_is_started(tmp_path):
    settings = Settings(home=tmp_path / "home", database_url="postgresql:///mine")
    assert postgres.database_url(settings) == "postgresql:///mine"
    postgres.stop(settings)
    assert not settings.home.exists()


def test_the_server_is_private(private):
    url = postgres.database_url(private)
    assert ask(url, "SHOW server_encoding") == "UTF8"
    assert ask(url, "SHOW listen_addresses") == "127.0.0.1"
    assert ask(url, "SHOW unix_socket_directories") == ""
    assert server_processes(private)[0].uids().effective != 0
    assert {path.stat().st_mode & 0o777 for path in (private.home / "stack/secrets").iterdir()} == {0o600}
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(url, password="wrong")


def test_the_users_variables_for_another_server_are_ignored(private, monkeypatch):
    postgres.stop(private)
    for name, value in {"PGDATA": "/missing", "PGSSLMODE": "require", "PGOPTIONS": "-c search_path=theirs"}.items():
        monkeypatch.setenv(name, value)
    assert ask(postgres.database_url(private), "SELECT current_schema()") == "public"


def test_the_server_outlives_its_starter_keeps_its_port_and_stops_whole(private):
    url = postgres.database_url(private)
    processes = server_processes(private)
    postgres.stop(private)
    assert not any(map(is_alive, processes))

    script = (
        "import sys, pathlib, patchwatt.pipeline.database.postgres as p; p.Server(pathlib.Path(sys.argv[1])).start()"
    )
    subprocess.run([sys.executable, "-c", script, private.home], check=True, capture_output=True)
    assert ask(url, "SELECT current_database()") == "patchwatt"


@pytest.mark.machine
def test_after_a_crash_with_its_pid_and_port_taken_the_server_returns_with_its_data(private):
    url = postgres.database_url(private)
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 42")
    processes = server_processes(private)
    processes[0].kill()
    while any(map(is_alive, processes)):
        psutil.wait_procs(processes, timeout=0.05)
    lines = pid_file(private).read_text().splitlines()
    pid_file(private).write_text("\n".join([str(os.getpid()), *lines[1:]]))

    with socket.create_server(("127.0.0.1", urlsplit(url).port)):
        assert ask(postgres.database_url(private), "TABLE kept") == 42


def test_an_empty_port_file_does_no_harm(private):
    postgres.database_url(private)
    for _ in ("running", "stopped"):
        (private.home / "stack/ports/postgres").write_text("")
        assert ask(postgres.database_url(private), "SELECT 1") == 1
        postgres.stop(private)


@pytest.mark.machine
def test_a_server_that_is_killed_in_a_comparison_is_named_in_one_line(private, linux, tmp_path):
    postgres.database_url(private)
    before = linux.commit(tiny.COLD_FIX)
    after = linux.commit(tiny.HOT_FIX)
    pid = server_processes(private)[0].pid
    (make := tmp_path / "bin/make").parent.mkdir()
    make.write_text(f"#!/bin/sh\nkill -KILL {pid} $(ps -o pid= --ppid {pid}) 2> /dev/null\nexit 137\n")
    make.chmod(0o755)
    run = subprocess.run(
        [sys.executable, "-m", "patchwatt", "compare", "--tree", linux.path, "--pre", before, "--post", after],
        env=os.environ | {"PATCHWATT_HOME": str(private.home), "PATH": f"{make.parent}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 3 and "Traceback" not in run.stderr, run.stderr
    assert run.stderr.splitlines()[-1].startswith("patchwatt: PostgreSQL failed: "), run.stderr


def test_data_of_a_version_that_is_not_installed_is_left_alone(settings):
    data = settings.home / "stack/postgres"
    data.mkdir(parents=True)
    (data / "PG_VERSION").write_text("99\n")
    with pytest.raises(InfraError, match="Install postgresql-99"):
        postgres.database_url(settings)
    assert [path.name for path in data.iterdir()] == ["PG_VERSION"]


def test_the_fixture_gives_an_empty_database(database_url):  # noqa: F811
    assert ask(database_url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == 0
