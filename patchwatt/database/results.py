"""Hit counts, and the audits of the screen."""

from collections.abc import Iterable, Mapping

from psycopg.types.json import Jsonb

from patchwatt.database.connection import Database, Row, insert, one

RULED_OUT = "not counted: tier 2 ruled it out on the base release"


def rule_out(db: Database, comparison_id: str, plan_id: str, benchmarks: Iterable[str]) -> None:
    db.execute(
        """insert into hits (comparison_id, plan_id, benchmark, selected, reason, lines)
           select %s, %s, unnest(%s::text[]), false, %s, '[]' on conflict do nothing""",
        [comparison_id, plan_id, list(benchmarks), RULED_OUT],
    )


def ruled_out(db: Database, comparison_id: str, plan_id: str) -> set[str]:
    return {row["name"] for row in hits(db, comparison_id, plan_id) if row["reason"] == RULED_OUT}


def replace_hits(db: Database, comparison_id: str, plan_id: str, hits: Iterable[Mapping[str, object]]) -> None:
    """What tier 2 ruled out stays."""
    query = "delete from hits where comparison_id = %s and plan_id = %s and reason <> %s"
    db.execute(query, [comparison_id, plan_id, RULED_OUT])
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
