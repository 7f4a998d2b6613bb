"""The listed CVEs with their costliest results: searched, sorted and counted."""

from dataclasses import dataclass

from patchwatt.base.versions import Version, VersionRange
from patchwatt.pipeline.database.connection import Database, Row
from patchwatt.pipeline.database.costs import BY_COST, COSTS_MORE, HEADLINE_COLUMNS, headlines

COLUMNS = (
    *("cve", "title", "version", "branch", "subsystem", "outcome", "reason", "first_seen", "decided_at"),
    *HEADLINE_COLUMNS,
)
NOT_ASKED_FOR = "not asked for"
REJECTED = "rejected"

_BY_ID = ("substr(cve, 5, 4)", "length(cve)", "cve")
SORTS = {
    "cost": (*BY_COST, "decided_at", f"outcome not in ('{NOT_ASKED_FOR}', '{REJECTED}')"),
    "cve": _BY_ID,
    "version": ("string_to_array(split_part(version, '-', 1), '.')::integer[]",),
    "subsystem": ("subsystem",),
    "outcome": ("array_position(array(select name from outcomes order by position), outcome)",),
    "time": ("time_pct",),
    "energy": ("energy_pct",),
    "instructions": ("instructions_added_pct",),
}
_IS_NEW = f"first_seen > now() - interval '7 days' and outcome <> '{REJECTED}'"
_IS_NEWS = "decided_at > now() - interval '7 days'"
_MEASURED = f"""measured as materialized (
    select cve, {", ".join(HEADLINE_COLUMNS)}, time_is_cost, energy_is_cost
    from listed_cves l {headlines("l")} where outcome = 'measured')"""
_UNFILTERED = {"benchmark": None, "machine": None}


@dataclass(frozen=True)
class Filter:
    text: str | None = None
    versions: VersionRange | None = None
    path: str | None = None
    outcomes: list[str] | None = None
    benchmark: str | None = None
    machine: str | None = None
    costs_more: bool = False
    new_this_week: bool = False
    decided_this_week: bool = False


_CONDITIONS = {
    "text": "cve in (select cve from listed_texts where strpos(lowered, lower(%(text)s)) > 0)",
    "versions": "versions && %(versions)s::text[]",
    "path": r"strpos(lower(e'\n' || array_to_string(files, e'/\n') || '/'), lower(e'\n' || %(path)s || '/')) > 0",
    "outcomes": "outcome = any(%(outcomes)s)",
    "benchmark": "time_pct is not null",
    "machine": "time_pct is not null",
    "costs_more": COSTS_MORE,
    "new_this_week": _IS_NEW,
    "decided_this_week": _IS_NEWS,
}


def matching(
    db: Database,
    wanted: Filter,
    sort: str,
    limit: int | None = None,
    offset: int = 0,
    columns: tuple[str, ...] = COLUMNS,
) -> list[Row]:
    """Each row also has the `total` of matches. `sort` is a key of SORTS, after a minus for the largest first."""
    conditions = [f"({condition})" for name, condition in _CONDITIONS.items() if getattr(wanted, name)]
    direction = "desc nulls last" if sort.startswith("-") else "nulls last"
    order = [f"{key} {direction}" for key in SORTS[sort.removeprefix("-")]] + [f"{key} desc" for key in _BY_ID]
    return db.execute(
        f"""with {_MEASURED}
            select {", ".join(columns)}, count(*) over () as total from listed_cves left join measured using (cve)
            where {" and ".join(conditions) or "true"} order by {", ".join(order)} limit %(limit)s offset %(offset)s""",
        vars(wanted)
        | {"versions": wanted.versions and _versions_in(db, wanted.versions), "limit": limit, "offset": offset},
    ).fetchall()


def measured(db: Database, machine: str) -> list[Row]:
    return db.execute(
        f"""select cve, title, version, subsystem, time_pct, time_is_cost, time_benchmark, energy_pct, energy_is_cost,
                   energy_benchmark, instructions_added_pct as instructions_pct, instructions_benchmark,
                   (select array_to_string(place[:2], '.') from comparisons
                    where id = l.comparison_id and l.version is null) as measured_on
            from listed_cves l {headlines("l")} where outcome = 'measured' and time_pct is not null order by cve""",
        _UNFILTERED | {"machine": machine},
    ).fetchall()


def subsystems(db: Database) -> list[str]:
    rows = db.execute("select distinct subsystem from listed_cves where subsystem <> '' order by 1")
    return [row["subsystem"] for row in rows]


def digest(db: Database, most: int) -> Row:
    """The CVEs by outcome, this week's news and the costliest fixes."""
    shown = f"select {', '.join(COLUMNS)}, time_is_cost, {COSTS_MORE} as costs_more from listed_cves"
    (row,) = db.execute(
        f"""with {_MEASURED}
            select (select coalesce(json_object_agg(outcome, count), '{{}}')
                    from (select outcome, count(*) from listed_cves group by 1) counted) as outcomes,
                   (select count(*) from measured where {COSTS_MORE}) as cost_more,
                   (select json_build_object(
                        'new', count(*) filter (where {_IS_NEW}), 'decided', count(*) filter (where {_IS_NEWS}),
                        'measured', count(*) filter (where {_IS_NEWS} and outcome = 'measured'),
                        'cost_more', count(*) filter (where {_IS_NEWS} and {COSTS_MORE}))
                    from listed_cves left join measured using (cve)) as week,
                   array(select to_json(each) from (
                       {shown} left join measured using (cve) where {_IS_NEWS}
                       order by costs_more desc, decided_at desc, cve desc limit %(most)s) each) as latest,
                   array(select to_json(each) from (
                       {shown} join measured using (cve)
                       order by {", ".join(f"{key} desc nulls last" for key in BY_COST)}, cve desc limit %(most)s) each
                   ) as costliest""",
        _UNFILTERED | {"most": most},
    )
    return row


def _versions_in(db: Database, wanted: VersionRange) -> list[str]:
    """A range of mainline releases holds none of a stable branch."""
    known = (row["name"] for row in db.execute("select distinct unnest(versions) as name from listed_cves"))
    parsed = ((name, Version.try_parse(name)) for name in known)
    return [
        name
        for name, version in parsed
        if version and version.branch == wanted.branch and Version(version.series, version.patch) in wanted
    ]
