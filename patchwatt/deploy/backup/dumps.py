"""pg_dump and pg_restore in a version that suits the server, and what a database holds in any version of the schema."""

import os
from dataclasses import dataclass
from pathlib import Path

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.processes import output_of
from patchwatt.pipeline.database import postgres
from patchwatt.pipeline.database.connection import Database, one

COUNTED = ("cves", "comparisons", "samples", "verdicts")


@dataclass(frozen=True, order=True)
class Program:
    major: int
    path: Path

    def run(self, url: str, *arguments: str | Path) -> None:
        """Anyone can read a command line, so the password goes through the environment."""
        parameters = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        if "sslpassword" in parameters:
            raise UsageError(f"{self.path.name} would show sslpassword on its command line. Use a key that has none.")
        secret = {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
        command = (self.path, "--no-password", f"--dbname={make_conninfo('', **parameters)}", *arguments)
        output_of(command, env=os.environ | secret)


def major_of(db: Database) -> int:
    return db.info.server_version // 10_000


def find(name: str, least_major: int) -> Program:
    """The oldest that will do, since an older server may refuse what a newer program writes."""
    installed = sorted(Program(*each) for each in postgres.installed(name))
    if suitable := [program for program in installed if program.major >= least_major]:
        return suitable[0]
    found = f"the newest here is {installed[-1].major}" if installed else "none is installed"
    raise InfraError(
        f"This takes {name} of PostgreSQL {least_major} or later, and {found}. "
        f"Install postgresql-client-{least_major}, or put its programs on PATH."
    )


def restorer_for(db: Database, dump_major: int) -> Program:
    if major_of(db) < dump_major:
        raise UsageError(f"The backup takes PostgreSQL {dump_major} or later, and this server is {major_of(db)}.")
    return find("pg_restore", dump_major)


def replace_contents(db: Database, url: str, program: Program, dump: Path) -> None:
    """Empty tables may be there, from this version, while the dump has those of an older one."""
    _drop_all(db)
    program.run(url, "--single-transaction", "--no-owner", "--no-privileges", "--no-tablespaces", dump)


def has_rows(db: Database, table: str) -> bool:
    return db.execute(sql.SQL("select from {} limit 1").format(sql.Identifier(table))).rowcount > 0


def row_counts(db: Database) -> dict[str, int]:
    return {table: one(db, f"select count(*) from {table}")["count"] for table in COUNTED}


def _drop_all(db: Database) -> None:
    """The schema itself stays, with its owner and its extensions."""
    rows = db.execute(
        """select type, identity from pg_depend d, pg_identify_object(classid, objid, 0)
           where (refclassid, refobjid) = ('pg_namespace'::regclass, current_schema()::regnamespace)
             and classid in ('pg_class'::regclass, 'pg_proc'::regclass, 'pg_type'::regclass)
             and not exists (select from pg_depend where (classid, objid, deptype) = (d.classid, d.objid, 'e'))
           order by type = 'sequence'"""
    ).fetchall()
    with db.transaction():
        for row in rows:
            db.execute(f"drop {row['type']} if exists {row['identity']} cascade")  # the server has quoted the names
