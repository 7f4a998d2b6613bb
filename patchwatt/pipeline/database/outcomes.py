"""Where CVEs and comparisons stand."""

from collections.abc import Sequence

from patchwatt.pipeline.database.connection import Database, Row

LATEST_FIRST = """(select plan ->> 'pairs' from plans where id = plan_id) = '0'
    and exists (select from verdicts v where v.comparison_id = standing_jobs.comparison_id), job_id desc"""
"""Of `standing_jobs`. A later run of the prefilter alone does not hide what was measured."""


def funnel(db: Database) -> list[Row]:
    return db.execute("select outcome, cves from funnel order by position").fetchall()


def measured_cves(db: Database) -> dict[str, str]:
    """The name of each one's comparison."""
    query = "select cve_id, name from cve_outcomes join comparisons on id = comparison_id where outcome = 'measured'"
    return {row["cve_id"]: row["name"] for row in db.execute(query)}


def of_request(db: Database, request_id: int) -> list[Row]:
    return db.execute("select * from request_outcomes where request_id = %s order by cve_id", [request_id]).fetchall()


def of_cve(db: Database, cve: str) -> Row | None:
    return db.execute("select * from cve_outcomes where cve_id = %s", [cve]).fetchone()


def of_all_fixes(db: Database, cve: str) -> list[Row]:
    """Also those that a feed has replaced, and those on other targets. Newest first."""
    return db.execute(
        """select o.*, c.name as comparison from fix_outcomes o left join comparisons c on c.id = o.comparison_id
           where cve_id = %s order by o.created_at desc""",
        [cve],
    ).fetchall()


def of_comparison(db: Database, comparison_id: str, plan_id: str | None = None) -> Row | None:
    """Under the given plan, or under the latest."""
    return db.execute(
        f"""select * from standing_jobs where comparison_id = %s and plan_id = coalesce(%s, plan_id)
            order by {LATEST_FIRST} limit 1""",
        [comparison_id, plan_id],
    ).fetchone()


def ended_on(db: Database, branch: str) -> set[str]:
    rows = db.execute("select cve_id from cve_outcomes where branch = %s and outcome <> 'pending'", [branch])
    return {row["cve_id"] for row in rows}


def cves_sharing(db: Database, comparison_id: str) -> list[str]:
    rows = db.execute("select distinct cve_id from fixes where comparison_id = %s order by 1", [comparison_id])
    return [row["cve_id"] for row in rows]


def jobs_ended_as(db: Database, outcomes: Sequence[str], cves: Sequence[str] = ()) -> dict[str, int]:
    """The job that ended each of these CVEs, or each CVE at all, in one of the outcomes."""
    rows = db.execute(
        """select cve_id, job_id from cve_outcomes
           where outcome = any(%(outcomes)s) and job_id is not null and (%(all)s or cve_id = any(%(cves)s))""",
        {"outcomes": list(map(str, outcomes)), "all": not cves, "cves": list(cves)},
    )
    return {row["cve_id"]: row["job_id"] for row in rows}


def missing_commits(db: Database, repository: str) -> list[Row]:
    return db.execute(
        """select j.id as job_id, f.commits, t.branch,
                  c.record -> 'unplaced' @> to_jsonb(f.commits) as are_candidates
           from jobs j join fixes f on f.id = j.fix_id join targets t on t.id = f.target_id
           join cves c on c.id = f.cve_id
           where j.outcome = 'commit not found' and t.repository = %s""",
        [repository],
    ).fetchall()


def obsolete_comparisons(db: Database) -> set[str]:
    """The names of those whose CVEs have all been rejected, or given another fix."""
    rows = db.execute(
        """select name from comparisons where id in (
               select comparison_id from fixes
               except select f.comparison_id from fixes f
                   join cves c on c.id = f.cve_id and c.state = 'published'
                   join requested_fixes rf on rf.fix_id = f.id)"""
    )
    return {row["name"] for row in rows}
