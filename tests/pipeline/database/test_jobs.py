from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psycopg
import pytest

from patchwatt.base.comparison import Outcome
from patchwatt.pipeline.database import comparisons, jobs
from patchwatt.pipeline.database.connection import connect
from patchwatt.pipeline.kinds import Kind


def expire(db):
    db.execute("update jobs set lease_until = now() - interval '1 s' where state = 'running'")


def standing(db):
    return db.execute("select outcome, reason from standing_jobs").fetchone()


def test_one_of_many_workers_gets_a_job(job_id, database_url):
    def take(number):
        with connect(database_url) as db:
            return jobs.claim(db, job_id, f"worker {number}", 600)

    with ThreadPoolExecutor(6) as pool:
        assert len([job for job in pool.map(take, range(6)) if job]) == 1


def test_a_dead_workers_job_is_picked_up_and_its_token_refused(db, job_id):
    first = jobs.claim(db, job_id, "first", 600)
    expire(db)
    second = jobs.claim(db, job_id, "second", 600)

    assert not jobs.renew(db, first, 600, None, 0, None)
    with pytest.raises(jobs.LeaseLost), jobs.as_holder(db, first):
        pass
    jobs.fail(db, first, "too late", may_retry=False)
    jobs.release(db, first)
    with jobs.as_holder(db, second):
        jobs.finish(db, second, Outcome.DID_NOT_BOOT, "It hung.", None)
    assert standing(db) == {"outcome": "did not boot", "reason": "It hung."}


def test_a_renewed_lease_keeps_others_away(db, job_id):
    job = jobs.claim(db, job_id, "first", 600)
    expire(db)
    assert jobs.renew(db, job, 600, "booting", 1, 10)
    assert jobs.claim(db, job_id, "second", 600) is None


def test_infrastructure_gets_three_tries_and_interruptions_use_up_none(db, job_id):
    for _ in range(5):
        jobs.release(db, jobs.claim(db, job_id, "worker", 600))
    seen = []
    for _ in range(3):
        jobs.fail(db, jobs.claim(db, job_id, "worker", 600), "The disk is full.", may_retry=True)
        seen.append(standing(db)["outcome"])
    assert seen == ["pending", "pending", "infrastructure failed"]
    assert jobs.requeue(db, [job_id]) == 1
    assert standing(db) == {"outcome": "pending", "reason": None}


def test_a_job_that_kills_its_worker_each_time_is_given_up(db, job_id):
    for _ in range(3):
        assert jobs.claim(db, job_id, "builder", 600)
        expire(db)
    assert jobs.claim(db, job_id, "builder", 600) is None
    assert standing(db) == {"outcome": "infrastructure failed", "reason": "Its worker died 3 times, last builder."}


def test_a_result_and_its_successor_are_stored_together_or_not_at_all(db, job_id):
    job = jobs.claim(db, job_id, "worker", 600)
    with pytest.raises(psycopg.errors.DivisionByZero), jobs.as_holder(db, job):
        jobs.finish(db, job, None, None, None)
        jobs.enqueue(db, Kind.ANALYZE, job.comparison_id, job.plan_id)
        db.execute("select 1 / 0")
    assert db.execute("select kind, state from jobs").fetchall() == [{"kind": "measure", "state": "running"}]


def test_a_name_goes_to_the_newest_comparison(db, job_id):
    first = comparisons.named(db, "control")
    comparisons.add(db, replace(first, id="b" * 64))
    assert (comparisons.named(db, "control").id, comparisons.get(db, first.id).name) == ("b" * 64, "control (aaaaaaaa)")
    comparisons.add(db, first)
    assert comparisons.named(db, "control") == first
