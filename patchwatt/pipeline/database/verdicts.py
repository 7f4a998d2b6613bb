"""Stored verdicts, with Benjamini and Hochberg's correction kept up to date one comparison at a time.

`analysis.verdicts` makes the same correction for a whole samples file at once, and a test holds the two together.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple
from weakref import WeakKeyDictionary

from patchwatt.analysis.results import (
    FALSE_DISCOVERY_RATE,
    FINDING_COLUMNS,
    METHOD,
    SAMPLE_COLUMNS,
    VERDICT_COLUMNS,
    Verdict,
)
from patchwatt.pipeline.database.connection import Database, Row, mapping_of, one

_NEWER = SAMPLE_COLUMNS.index("mode")
EXPORT_COLUMNS = (*SAMPLE_COLUMNS[:_NEWER], "core_joules", "dram_joules", "wall_joules", *SAMPLE_COLUMNS[_NEWER:])
"""A released column keeps its position."""
_STORED = [*(column for column in FINDING_COLUMNS if column != "comparison"), "verdict", "power_verdict"]
_TESTS = ("", "power_")
"""How the columns of each kind of test start. Each kind is corrected apart."""
_IN_FAMILY = "(family, machine) = (%(family)s, %(machine)s)"


class _Steps(NamedTuple):
    """A family's q-value as a function of p: that of the first step at or above it."""

    p: list[float]
    q: list[float]


_steps: WeakKeyDictionary[Database, dict[tuple[str, str, str], tuple[int, _Steps]]] = WeakKeyDictionary()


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


def sample_counts(db: Database) -> dict[str, int]:
    return mapping_of(db, "select comparison_id, count(*) from valid_samples group by 1 order by 1")


def outdated(db: Database, margin_pct: float) -> dict[str, int]:
    """The comparisons that have other samples, or whose verdicts are of another method or margin, with their sizes."""
    done = {row.pop("comparison_id"): tuple(row.values()) for row in db.execute("select * from analyses")}
    counts = dict.fromkeys(done, 0) | sample_counts(db)
    return {each: count for each, count in counts.items() if done.get(each) != (count, METHOD, margin_pct)}


def are_of_another_method(db: Database) -> bool:
    return one(db, "select min(method) <> %s or max(method) <> %s as are from analyses", METHOD, METHOD)["are"] is True


def lock(db: Database) -> None:
    """Until the transaction ends: each writer may overturn the others' verdicts."""
    db.execute("select pg_advisory_xact_lock(hashtextextended('verdicts', 0))")


def replace(db: Database, counts: Mapping[str, int], rows: Iterable[Row], margin_pct: float) -> None:
    """Takes the findings of these comparisons, and how many samples each has."""
    ids = list(counts)
    lock(db)
    before = _resize_families(db, ids, -1)
    db.execute("delete from verdicts where comparison_id = any(%s)", [ids])
    db.execute("delete from analyses where comparison_id = any(%s)", [ids])
    db.execute(
        "insert into analyses select *, %s, %s from unnest(%s::text[], %s::bigint[])",
        [METHOD, margin_pct, ids, list(counts.values())],
    )
    with db.cursor().copy(f"copy verdicts (comparison_id, {', '.join(_STORED)}) from stdin") as copy:
        for row in rows:
            row |= {f"{test}verdict": row[f"{test}uncorrected_verdict"] for test in _TESTS}
            copy.write_row([row["comparison_id"], *(row[column] for column in _STORED)])
    _correct(db, before + _resize_families(db, ids, 1))


def regroup(db: Database, comparison_id: str | None = None) -> None:
    """Moves a comparison, or each, to the family that it has now: a compared commit may have got a CVE since."""
    query = f"""select distinct comparison_id from verdicts v join families f using (comparison_id)
                where f.family <> v.family {"and comparison_id = %(id)s" if comparison_id else ""}"""
    if ids := [row["comparison_id"] for row in db.execute(query, {"id": comparison_id})]:
        lock(db)
        before = _resize_families(db, ids, -1)
        db.execute(
            """update verdicts v set family = f.family, id = default from families f
               where f.comparison_id = v.comparison_id and v.comparison_id = any(%s)""",
            [ids],
        )
        _correct(db, before + _resize_families(db, ids, 1))


def _resize_families(db: Database, comparison_ids: list[str], sign: int) -> list[Row]:
    """Adds these comparisons' tests to their families, or takes them away."""
    return db.execute(
        """with own as (
               select family, machine, count(p_value) as tests, count(power_p_value) as power_tests,
                      bool_or(control) as has_control
               from verdicts where comparison_id = any(%(ids)s) and machine is not null group by 1, 2
           ), counted as (
               insert into family_sizes as s select family, machine, %(sign)s * tests, %(sign)s * power_tests from own
               on conflict (family, machine) do update
               set tests = s.tests + excluded.tests, power_tests = s.power_tests + excluded.power_tests
           )
           select family, machine, has_control from own""",
        {"ids": comparison_ids, "sign": sign},
    ).fetchall()


def _bounds(test: str, most_p: float) -> str:
    """Each p with its p * tests / rank. A negligible result ranks last, so that it lowers the bar for no other."""
    return f"""select {test}p_value as p,
                      {test}p_value * (select {test}tests from family_sizes where {_IN_FAMILY})
                          / row_number() over (order by {test}p_value) as bound
               from verdicts
               where {_IN_FAMILY} and {test}uncorrected_verdict <> 'negligible' and {test}p_value <= {most_p}"""


def _correct(db: Database, families: list[Row]) -> None:
    """The discoveries are the tests up to the last p whose bound is low enough. Only those that change are written."""
    for family, machine in {(row["family"], row["machine"]) for row in families}:
        for test in _TESTS:
            values: Row = {"family": family, "machine": machine, "rate": FALSE_DISCOVERY_RATE}
            last = f"select coalesce(max(p), -1) as cutoff from ({_bounds(test, FALSE_DISCOVERY_RATE)}) ranked"
            values |= db.execute(f"{last} where bound <= %(rate)s", values, prepare=False).fetchall()[0]
            for new, was_denied, side in ((f"{test}uncorrected_verdict", True, "<="), ("'inconclusive'", False, ">")):
                db.execute(
                    f"""update verdicts set {test}verdict = {new}
                        where {_IN_FAMILY} and {test}uncorrected_verdict in ('higher', 'lower')
                          and ({test}verdict = 'inconclusive') = {was_denied} and {test}p_value {side} %(cutoff)s""",
                    values,
                    prepare=False,
                )
    for machine in {row["machine"] for row in families if row["has_control"]}:
        db.execute("delete from noise_floors where machine = %s", [machine])
        db.execute(
            """insert into noise_floors
               select machine, metric, benchmark, count(*), 2 * sqrt(avg(greatest(abs(overhead_pct), sem_pct) ^ 2))
               from verdicts where control and machine = %s and sem_pct is not null
               group by grouping sets ((machine, metric, benchmark), (machine, metric))""",
            [machine],
        )


def of(db: Database, comparison_id: str) -> list[Verdict]:
    return list(_completed(db, db.execute(_reading("comparison_id = %s"), [comparison_id]).fetchall()))


def every(db: Database) -> Iterator[Verdict]:
    """All as they stood at one moment, without holding them in memory."""
    with db.transaction(), db.cursor("verdicts") as cursor:
        db.execute("set transaction isolation level repeatable read")
        cursor.itersize = 2000
        yield from _completed(db, cursor.execute(_reading("true")))


def _reading(condition: str) -> str:
    return f"""select v.*, c.name as comparison, coalesce(s.tests, 0) as family_size, f.floor_pct as noise_floor_pct,
                      f.controls || ' control' || repeat('s', (f.controls <> 1)::int) || ' of '
                          || case when f.benchmark is null then 'other benchmarks' else 'this benchmark' end
                          as noise_floor_from
               from verdicts v
               join comparisons c on c.id = comparison_id
               left join family_sizes s using (family, machine)
               left join noise_floor(v.machine, v.metric, v.benchmark) f on true
               where {condition}
               order by c.name collate "C", v.benchmark collate "C", setting collate "C", v.metric desc"""


def _completed(db: Database, rows: Iterable[Row]) -> Iterator[Verdict]:
    """Adds the q-values. A report reads each comparison in turn, so a family is ranked once until something changes."""
    known, latest = _steps.setdefault(db, {}), one(db, "select max(id) from verdicts")["max"]
    for row in rows:
        for test in _TESTS:
            row[f"{test}q_value"], p = None, row[f"{test}p_value"]
            if p is not None and row[f"{test}uncorrected_verdict"] != "negligible":
                key = (row["family"], row["machine"], test)
                if key not in known or known[key][0] != latest:
                    known[key] = latest, _steps_of(db, *key)
                steps = known[key][1]
                row[f"{test}q_value"] = steps.q[bisect_left(steps.p, p)]
        yield Verdict(**{column: row[column] for column in VERDICT_COLUMNS})


def _steps_of(db: Database, family: str, machine: str, test: str) -> _Steps:
    query = f"""select array_agg(p order by p) as p, array_agg(q order by p) as q from (
                    select p, bound, min(bound) over (order by p desc) as q from ({_bounds(test, 1)}) ranked
                ) lowest where bound = q and q < 1"""
    (row,) = db.execute(query, {"family": family, "machine": machine}, prepare=False).fetchall()
    return _Steps([*(row["p"] or ()), 1.0], [*(row["q"] or ()), 1.0])
