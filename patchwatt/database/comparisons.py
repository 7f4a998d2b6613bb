"""Comparisons, and the configs and plans that they refer to."""

import logging
from dataclasses import asdict, dataclass, field

from psycopg.types.json import Jsonb

from patchwatt.database.connection import Database, from_json, insert, one, to_json, to_plain
from patchwatt.feeds.record import CVE_PATTERN
from patchwatt.hashing import hash_of
from patchwatt.kernel.config import KernelConfig
from patchwatt.plan import Plan
from patchwatt.sides import Side
from patchwatt.text import storable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    repository: str
    config_id: str
    pre: str
    post: str


@dataclass(frozen=True)
class Comparison:
    """Two variants. They come from a repository, or are ready images and then have only their kernels."""

    id: str
    name: str
    subject: str | None = None
    repository: str | None = None
    config_id: str | None = None
    pre_commit: str | None = None
    post_commit: str | None = None
    files: list[str] = field(default_factory=list)
    place: list[int] = field(default_factory=list)
    pre_options: str = ""
    post_options: str = ""
    pre_kernel: str | None = None
    post_kernel: str | None = None

    @property
    def source(self) -> Source | None:
        if self.repository and self.config_id and self.pre_commit and self.post_commit:
            return Source(self.repository, self.config_id, self.pre_commit, self.post_commit)
        return None

    def options(self, side: Side) -> str:
        return self.pre_options if side == "pre" else self.post_options


def add(db: Database, comparison: Comparison, *, rename: bool = False, is_fix: bool = False) -> None:
    """A known comparison keeps its name unless told to `rename`, and moves to the clone that named it last.

    Names are unique, or a samples file would pool two comparisons. The one that loses a name gets its id appended.
    A CVE's id is the name of its fix, whatever that was called before, and of nothing else.
    """
    row = asdict(comparison)
    with_id = f"{comparison.name} ({comparison.id[:8]})"
    if not is_fix and CVE_PATTERN.fullmatch(comparison.name):
        row["name"] = with_id
    with db.transaction():
        db.execute("select pg_advisory_xact_lock(hashtextextended('names of comparisons', 0))")
        known = db.execute(
            """update comparisons c set (repository, pre_commit, post_commit)
                   = (%(repository)s, %(pre_commit)s, %(post_commit)s) where id = %(id)s
               returning name, exists (select from fixes where comparison_id = c.id) as is_fix""",
            row,
        ).fetchone()
        if known and is_fix:
            if CVE_PATTERN.fullmatch(known["name"]):
                return
            db.execute("update comparisons set subject = %(subject)s where id = %(id)s", row)
        elif known and known["is_fix"]:
            if rename and known["name"] != comparison.name:
                log.warning("Warning: this is the fix of a CVE, so it keeps the name %s.", known["name"])
            return
        elif known and not rename and known["name"] != with_id:
            return
        db.execute("update comparisons set name = name || ' (' || left(id, 8) || ')' where name = %(name)s", row)
        if not insert(db, "comparisons", row):
            db.execute("update comparisons set name = %(name)s where id = %(id)s", row)


def get(db: Database, comparison_id: str) -> Comparison:
    return from_json(Comparison, one(db, "select * from comparisons where id = %s", comparison_id))


def named(db: Database, name: str) -> Comparison | None:
    """Failing that, the newest that has this name with its id appended."""
    query = """select * from comparisons where name in (%(name)s, %(name)s || ' (' || left(id, 8) || ')')
               order by length(name), created_at desc"""
    row = db.execute(query, {"name": storable(name)}).fetchone()
    return from_json(Comparison, row) if row else None


def fix_leading_to(db: Database, repository: str, post: str) -> list[str] | None:
    """The commits, as its feed names them, of a fix that has this commit as its second side."""
    row = db.execute(
        """select f.commits from fixes f
           join comparisons c on c.id = f.comparison_id join targets t on t.id = f.target_id
           where t.repository = %s and c.post_commit = %s order by cardinality(f.commits) desc limit 1""",
        [repository, post],
    ).fetchone()
    return row["commits"] if row else None


def set_kernels(db: Database, comparison_id: str, pre: str, post: str, layout: str | None) -> None:
    kernels = "set pre_kernel = %s, post_kernel = %s"
    if layout:
        db.execute(
            f"update layouts {kernels} where comparison_id = %s and layout = %s", [pre, post, comparison_id, layout]
        )
    else:
        db.execute(f"update comparisons {kernels} where id = %s", [pre, post, comparison_id])


def want_layouts(db: Database, comparison_id: str, names: list[str]) -> None:
    for name in names:
        insert(db, "layouts", {"comparison_id": comparison_id, "layout": name})


def layouts(db: Database, comparison_id: str) -> dict[str, tuple[str | None, str | None]]:
    """The two kernels of each layout that is wanted, once they are built."""
    rows = db.execute("select * from layouts where comparison_id = %s order by layout desc", [comparison_id])
    return {row["layout"]: (row["pre_kernel"], row["post_kernel"]) for row in rows}


def add_config(db: Database, config: KernelConfig, own_toolchain: str | None) -> str:
    """A toolchain that the user names is part of the id, so that naming another makes other comparisons."""
    plain = to_plain(config)
    config_id = hash_of(plain, own_toolchain)
    insert(db, "configs", {"id": config_id, "name": config.name, "config": Jsonb(plain)})
    return config_id


def get_config(db: Database, config_id: str) -> KernelConfig:
    return from_json(KernelConfig, one(db, "select config from configs where id = %s", config_id)["config"])


def add_plan(db: Database, plan: Plan) -> str:
    insert(db, "plans", {"id": plan.id, "plan": to_json(plan)})
    return plan.id


def get_plan(db: Database, plan_id: str) -> Plan:
    return from_json(Plan, one(db, "select plan from plans where id = %s", plan_id)["plan"])
