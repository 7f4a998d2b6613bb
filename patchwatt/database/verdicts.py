"""Verdicts, and the samples that they come from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from patchwatt.analysis.columns import CONCLUSION_COLUMNS, FINDING_COLUMNS, SAMPLE_COLUMNS, VERDICT_COLUMNS
from patchwatt.database.connection import Database, Row

EXPORT_COLUMNS = (*SAMPLE_COLUMNS, "core_joules", "dram_joules", "wall_joules")
_FOUND = [column for column in FINDING_COLUMNS if column != "comparison"]
_SQL_TYPES = {"string": "text", "Float64": "float8", "Int64": "integer"}


def copy_samples(db: Database, comparison_ids: Sequence[str] | None, file: IO[bytes]) -> None:
    """Writes a samples file: as rows of Python objects, a million samples would take gigabytes.

    Its `machine` includes the mode, and whether the machine was tuned. Only all samples together are sorted.
    """
    columns = ("split_part(setting, ' (', 1) as machine" if each == "machine" else each for each in EXPORT_COLUMNS)
    chosen = "true" if comparison_ids is None else "comparison_id = any(%(ids)s::text[])"
    query = f"""copy (
        with named as materialized (select * from families where {chosen})
        select {", ".join(columns)}, comparison_id from valid_samples join named using (comparison_id) where {chosen}
        {"order by comparison, taken_at" if comparison_ids is None else ""}
    ) to stdout (format csv, header, encoding 'utf8')"""
    with db.cursor().copy(query, {"ids": list(comparison_ids or ())}) as copy:
        file.writelines(copy)


def outdated(db: Database, method: str, margin_pct: float) -> dict[str, int]:
    """The comparisons that have new samples, or whose verdicts are of another method or margin, with their sizes."""
    rows = db.execute(
        """select comparison_id, now.samples from (
               select comparison_id, count(*) as samples from samples where invalid is null group by comparison_id
           ) now left join analyses a using (comparison_id)
           where (a.samples, a.method, a.margin_pct) is distinct from (now.samples, %s, %s) order by comparison_id""",
        [method, margin_pct],
    )
    return {row["comparison_id"]: row["samples"] for row in rows}


def lock(db: Database) -> None:
    """Until the transaction ends: each writer changes the q-values of the others' rows."""
    db.execute("select pg_advisory_xact_lock(hashtextextended('verdicts', 0))")


def replace_findings(
    db: Database, sample_counts: Mapping[str, int], rows: Iterable[Row], method: str, margin_pct: float
) -> None:
    ids = list(sample_counts)
    db.execute("delete from verdicts where comparison_id = any(%s)", [ids])
    db.execute("delete from analyses where comparison_id = any(%s)", [ids])
    db.execute(
        "insert into analyses select *, %s, %s from unnest(%s::text[], %s::bigint[])",
        [method, margin_pct, ids, list(sample_counts.values())],
    )
    with db.cursor().copy(f"copy verdicts (comparison_id, {', '.join(_FOUND)}) from stdin") as copy:
        for row in rows:
            copy.write_row([row["comparison_id"], *(row[column] for column in _FOUND)])


def findings(db: Database, columns: Sequence[str]) -> list[Row]:
    """Of all comparisons, each in the family that it has now: a compared commit may have got a CVE since."""
    db.execute(
        """update verdicts v set family = f.family from families f
           where f.comparison_id = v.comparison_id and f.family <> v.family"""
    )
    return db.execute(f"select id, {', '.join(columns)} from verdicts").fetchall()


def set_conclusions(db: Database, rows: Sequence[Row]) -> None:
    """Writes only the rows that change."""
    names = ["id", *CONCLUSION_COLUMNS]
    arrays = ["%s::bigint[]", *(f"%s::{_SQL_TYPES[kind]}[]" for kind in CONCLUSION_COLUMNS.values())]
    old, new = (", ".join(f"{table}.{column}" for column in CONCLUSION_COLUMNS) for table in ("v", "new"))
    db.execute(
        f"""update verdicts v set ({", ".join(CONCLUSION_COLUMNS)}) = ({new})
            from unnest({", ".join(arrays)}) as new ({", ".join(names)})
            where v.id = new.id and ({old}) is distinct from ({new})""",
        [[row[name] for row in rows] for name in names],
    )


def of(db: Database, comparison_id: str | None = None) -> list[Row]:
    """Of one comparison, or of all."""
    columns = ("c.name as comparison" if column == "comparison" else column for column in VERDICT_COLUMNS)
    return db.execute(
        f"""select {", ".join(columns)} from verdicts join comparisons c on c.id = comparison_id
            {"where comparison_id = %(id)s" if comparison_id else ""}
            order by c.name collate "C", benchmark collate "C", setting collate "C", metric desc""",
        {"id": comparison_id},
    ).fetchall()
