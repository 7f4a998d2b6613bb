import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import UsageError
from patchwatt.base.files import BUNDLE
from patchwatt.pipeline.database.connection import connect
from patchwatt.pipeline.database.schema import migrate


def applied(db):
    return [row["name"] for row in db.execute("select name from migrations order by number")]


def test_workers_that_start_together_apply_each_migration_once(database_url):
    def start(_):
        with connect(database_url) as db:
            migrate(db)
            return applied(db)

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(start, range(4)))
    assert seen == [sorted(path.name for path in (BUNDLE / "sql").glob("*.sql"))] * 4


def test_a_failing_migration_leaves_nothing_of_itself(db, tmp_path):
    folder = shutil.copytree(BUNDLE / "sql", tmp_path / "sql")
    (folder / "999_broken.sql").write_text("create table half (id int); select 1 / 0;")
    with pytest.raises(psycopg.errors.DivisionByZero):
        migrate(db, folder)
    assert "999_broken.sql" not in applied(db)
    assert db.execute("select to_regclass('half') as found").fetchone()["found"] is None


def test_a_database_of_a_newer_release_is_refused(db):
    db.execute("insert into migrations (number, name) values (999, '999_later.sql')")
    with pytest.raises(UsageError, match="newer patchwatt"):
        migrate(db)


def test_the_database_and_the_code_know_the_same_outcomes(db):
    assert [row["name"] for row in db.execute("select name from outcomes order by position")] == list(Outcome)


def test_a_malformed_url_is_not_echoed():
    with pytest.raises(UsageError) as raised:
        connect("postgresql+psycopg://me:secret@127.0.0.1/db")
    assert "secret" not in str(raised.value)
