"""The analyze job: from a comparison's samples to its verdicts."""

from patchwatt.base.comparison import Outcome
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import verdicts
from patchwatt.pipeline.database.jobs import Job
from patchwatt.pipeline.kinds import Result
from patchwatt.pipeline.results.verdicts import findings_by_id, stored_samples


def run(context: Context, job: Job) -> Result:
    db, margin_pct = context.db, context.settings.margin_pct
    samples = stored_samples(db, [job.comparison_id])
    found = findings_by_id(samples, margin_pct)

    def save() -> None:
        verdicts.replace(db, {job.comparison_id: len(samples)}, found, margin_pct)
        verdicts.regroup(db, job.comparison_id)

    # The reason is kept for good, so it names no verdict: those change as their family grows.
    return Result(Outcome.MEASURED, f"Timed on {', '.join(sorted(set(samples['benchmark'])))}.", save=save)
