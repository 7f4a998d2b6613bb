"""Why each benchmark is timed or not, and how measurements bear out the estimates."""

from collections.abc import Iterable

from patchwatt.analysis.model_error import Check, ModelError
from patchwatt.analysis.triage import Choice, Why
from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import KernelError
from patchwatt.base.text import storable
from patchwatt.pipeline.database.connection import Database, insert, mapping_of, one, rows_as, value_of
from patchwatt.pipeline.database.jobs import Job

_OF_ONE = "(comparison_id, plan_id) = (%s, %s)"


def save(db: Database, job: Job, choices: Iterable[Choice], finding: KernelError | None) -> None:
    """In place of what it had."""
    key = {"comparison_id": job.comparison_id, "plan_id": job.plan_id}
    for table in ("triage", "emulation_findings"):
        db.execute(f"delete from {table} where {_OF_ONE}", list(key.values()))
    for each in choices:
        insert(db, "triage", key | {"benchmark": each.benchmark, "why": each.why.value})
    if finding:
        texts = {"reason": storable(finding.reason), "log": finding.log and storable(finding.log)}
        insert(db, "emulation_findings", {**key, **texts, "outcome": finding.outcome.value})


def of_comparison(db: Database, comparison_id: str, plan_id: str) -> list[Choice]:
    """Empty if no estimate job has run. All that the prefilter kept is then timed."""
    query = f"select * from triage where {_OF_ONE} order by benchmark"
    choices = rows_as(Choice, db, query, comparison_id, plan_id)
    outcome = value_of(db, f"select outcome from jobs where {_OF_ONE} and kind = 'measure'", comparison_id, plan_id)
    lacked_kvm = outcome == Outcome.ESTIMATED
    return [Choice(each.benchmark, Why.NO_KVM) if lacked_kvm and each.why.is_timed else each for each in choices]


def finding_of(db: Database, job: Job) -> KernelError | None:
    row = db.execute(f"select * from emulation_findings where {_OF_ONE}", [job.comparison_id, job.plan_id]).fetchone()
    return KernelError(Outcome(row["outcome"]), row["reason"], row["log"]) if row else None


def timed_on_hardware(db: Database, comparison_id: str) -> dict[str, str]:
    """Under any plan: the benchmarks, each with the id of the setting of its latest run."""
    query = """select distinct on (s.benchmark) s.benchmark, t.id from samples s join settings t on t.id = s.setting_id
               where comparison_id = %s and t.mode <> 'emulated' and t.layout is null and s.invalid is null
               order by s.benchmark, taken_at desc"""
    return mapping_of(db, query, comparison_id)


def note_untimed(db: Database, job: Job, standing_on: Iterable[str]) -> None:
    """With no earlier settings to stand on, a sweep proves a refusal again once it reaches a real machine."""
    insert(db, "job_settings", {"job_id": job.id, "setting_ids": sorted(standing_on)}, update_by="job_id")


def checks(db: Database, comparison_id: str) -> list[Check]:
    query = "select * from estimate_checks where comparison_id = %s order by benchmark, machine, model"
    return rows_as(Check, db, query, comparison_id)


def model_errors(db: Database) -> list[ModelError]:
    return rows_as(ModelError, db, "select * from model_errors order by machine, model")


def last_change(db: Database) -> tuple[object, ...]:
    """Of what `model_errors` rests on. A verdict is only overturned when another is stored."""
    return tuple(one(db, "select (select max(id) from verdicts) as verdict, max(estimated_at) from estimates").values())
