"""Hit counts, and the audits of the screen."""

from collections.abc import Iterable

from psycopg.types.json import Jsonb

from patchwatt.estimate.results import Hits
from patchwatt.pipeline.database.connection import Database, Row, from_json, insert, one, to_plain


def rule_out(db: Database, comparison_id: str, plan_id: str, benchmarks: Iterable[str]) -> None:
    db.execute(
        """insert into hits (comparison_id, plan_id, benchmark, selected, is_ruled_out, reason, lines)
           select %s, %s, unnest(%s::text[]), false, true, 'not counted: tier 2 ruled it out', '[]'
           on conflict do nothing""",
        [comparison_id, plan_id, list(benchmarks)],
    )


def ruled_out(db: Database, comparison_id: str, plan_id: str) -> set[str]:
    query = "select benchmark from hits where comparison_id = %s and plan_id = %s and is_ruled_out"
    return {row["benchmark"] for row in db.execute(query, [comparison_id, plan_id])}


def replace_hits(db: Database, comparison_id: str, plan_id: str, hits: Iterable[Hits]) -> None:
    """What tier 2 ruled out stays."""
    db.execute(
        "delete from hits where comparison_id = %s and plan_id = %s and not is_ruled_out", [comparison_id, plan_id]
    )
    for row in map(to_plain, hits):
        row |= {"benchmark": row.pop("name"), "line_hits": row.pop("hits")}
        details = {column: Jsonb(row[column]) for column in ("lines", "instructions") if row[column] is not None}
        insert(db, "hits", {**row, **details, "comparison_id": comparison_id, "plan_id": plan_id})


def hits(db: Database, comparison_id: str, plan_id: str) -> list[Hits]:
    rows = db.execute(
        """select benchmark as name, line_hits as hits, code_hits, selected, reason, lines, instructions,
                  has_failed, is_unfiltered
           from hits where comparison_id = %s and plan_id = %s order by benchmark""",
        [comparison_id, plan_id],
    )
    return [from_json(Hits, row) for row in rows]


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
