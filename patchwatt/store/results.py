"""Hit counts, and the audits of the screen."""

from collections.abc import Iterable, Mapping

from psycopg.types.json import Jsonb

from patchwatt.store.database import Database, Row, insert, one


def replace_hits(db: Database, comparison_id: str, plan_id: str, hits: Iterable[Mapping[str, object]]) -> None:
    db.execute("delete from hits where comparison_id = %s and plan_id = %s", [comparison_id, plan_id])
    for row in hits:
        details = {column: Jsonb(row[column]) for column in ("lines", "instructions") if row[column] is not None}
        insert(db, "hits", {**row, **details, "comparison_id": comparison_id, "plan_id": plan_id})


def hits(db: Database, comparison_id: str, plan_id: str) -> list[Row]:
    return db.execute(
        """select benchmark as name, line_hits as hits, code_hits, selected, reason, lines, instructions from hits
           where comparison_id = %s and plan_id = %s order by benchmark""",
        [comparison_id, plan_id],
    ).fetchall()


def add_audit(db: Database, comparison_id: str, plan_id: str) -> None:
    insert(db, "audits", {"comparison_id": comparison_id, "plan_id": plan_id})


def audits(db: Database) -> Row:
    """How many of tier 2's drops the exact tier has checked, and the names of those that it kept."""
    return one(
        db,
        """select count(*) as checked, coalesce(array_agg(c.name) filter (where j.outcome is null), '{}') as kept
           from audits join jobs j using (comparison_id, plan_id) join comparisons c on c.id = comparison_id
           where j.kind = 'count' and j.state = 'done'""",
    )
