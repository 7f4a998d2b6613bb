"""What a database holds, whichever version of the schema it has."""

from psycopg import sql

from patchwatt.database.connection import Database, one

COUNTED = ("cves", "comparisons", "samples", "verdicts")


def tables(db: Database) -> list[str]:
    rows = db.execute("select tablename from pg_tables where schemaname = current_schema() order by 1")
    return [row["tablename"] for row in rows]


def has_rows(db: Database, table: str) -> bool:
    return db.execute(sql.SQL("select from {} limit 1").format(sql.Identifier(table))).rowcount > 0


def row_counts(db: Database) -> dict[str, int]:
    return {table: one(db, f"select count(*) from {table}")["count"] for table in COUNTED}


def drop_all(db: Database) -> None:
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
