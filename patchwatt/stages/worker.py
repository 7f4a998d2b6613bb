"""Runs jobs: one for an Airflow task, or all of a request's in this process."""

import logging
import os
import socket
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module

from patchwatt.database import backlog, jobs, machines
from patchwatt.database.backlog import Scope, Waiting
from patchwatt.errors import InfraError, KernelError, PatchwattError, UsageError
from patchwatt.kinds import Kind
from patchwatt.locks import machine_lock
from patchwatt.outcomes import Outcome
from patchwatt.stages import control
from patchwatt.stages.context import Context
from patchwatt.stages.fitness import Unfit, require_folders, why_unfit
from patchwatt.stages.lease import leased
from patchwatt.stages.result import Result

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1
LOOK_AHEAD = 200
QUICK_KINDS = (Kind.INGEST, Kind.SCREEN)


class BoundElsewhere(InfraError):
    """Another machine has begun the comparison."""


def run_job(context: Context, job_id: int) -> None:
    """Run one job, unless another worker has it. A finding is a result; any other error is recorded and raised."""
    with _claimed(context, job_id) as job:
        if job:
            _run_claimed(context, job)


def run_control(context: Context) -> str:
    """Returns the id of its comparison."""
    scope = control.submit_control(context)
    assert scope.comparison_id
    drain(context, scope)
    control.pause_if_drifted(context, scope.comparison_id)
    return scope.comparison_id


def drain(
    context: Context,
    scope: Scope,
    on_job: Callable[[Waiting], None] = lambda job: None,
    kinds: Collection[Kind] = tuple(Kind),
) -> None:
    """Run the scope's jobs of these kinds here until each has ended. Failures end up in the ledger."""
    jobs.offer_again(context.db)
    while backlog.unfinished(context.db, scope).keys() & kinds:
        batch = backlog.waiting(context.db, scope, kinds, LOOK_AHEAD)
        if not batch:
            context.progress("waiting for a job that another worker holds")
            time.sleep(PAUSE_SECONDS)
        for job in batch:
            if backlog.is_wanted(context.db, scope, job.job_id):
                on_job(job)
                try:
                    _run_or_log(context, job)
                except BoundElsewhere as reason:
                    context.progress(str(reason))
                    time.sleep(PAUSE_SECONDS)
                else:
                    if job.kind not in QUICK_KINDS:
                        break  # Its successor goes first, so that results come early and kernels need not pile up.


def _run_or_log(context: Context, waiting: Waiting) -> None:
    """An error before the claim is raised: it uses up no try, and would come back for ever."""
    with _claimed(context, waiting.job_id) as job:
        try:
            if job:
                _run_claimed(context, job)
            return
        except Unfit:
            raise
        except Exception as error:
            if context.db.closed:
                raise
            is_expected = isinstance(error, PatchwattError | OSError)
            log.warning("%s: %s failed: %s", waiting.name, waiting.kind, error, exc_info=not is_expected)
    time.sleep(PAUSE_SECONDS)


@contextmanager
def _claimed(context: Context, job_id: int) -> Iterator[jobs.Job | None]:
    settings, kind = context.settings, jobs.kind_of(context.db, job_id)
    measures = kind is not None and kind.measures
    require_folders(settings)
    if measures and not machines.is_control(context.db, job_id):
        _make_ready_to_measure(context, job_id)
    with ExitStack() as held:
        # Even a short job would show in a measurement's time and energy. A machine over SSH has a lock of its own.
        if not (measures and settings.ssh):
            held.enter_context(machine_lock(settings.lock_dir, alone=measures, progress=context.progress))
        yield jobs.claim(context.db, job_id, f"{socket.gethostname()}:{os.getpid()}", settings.lease_seconds)


def _make_ready_to_measure(context: Context, job_id: int) -> None:
    control.refuse_if_paused(context)
    if control.is_due(context):
        run_control(context)
        control.refuse_if_paused(context)
    if (machine := jobs.bind(context.db, job_id, context.settings.machine_name)) != context.settings.machine_name:
        raise BoundElsewhere(f"waiting for {machine}, which began to measure it")


def _run_claimed(context: Context, job: jobs.Job) -> None:
    try:
        with leased(context, job) as progress:
            _finish(context, job, _result_of(replace(context, progress=progress), job))
    except Exception as error:
        if context.db.closed:
            raise  # Its lease ends by itself.
        if unfit := why_unfit(context.settings):
            jobs.release(context.db, job)
            raise unfit from error
        reason = str(error) if isinstance(error, PatchwattError) else f"{type(error).__name__}: {error}"
        jobs.fail(context.db, job, reason, may_retry=not isinstance(error, UsageError))
        raise
    except BaseException:
        jobs.release(context.db, job)
        raise


def _result_of(context: Context, job: jobs.Job) -> Result:
    # Imported on demand: a task that resolves commits should not pay for pandas and scipy.
    run: Callable[[Context, jobs.Job], Result] = import_module(f"patchwatt.stages.{job.kind}").run
    try:
        return run(context, job)
    except KernelError as finding:
        return Result(finding.outcome, finding.reason, log=finding.log)


def _finish(context: Context, job: jobs.Job, result: Result) -> None:
    full_log = context.artifacts.add_bytes(result.log.encode(errors="replace")) if result.log else None
    outcome = result.next if isinstance(result.next, Outcome) else None
    with jobs.as_holder(context.db, job):
        jobs.finish(context.db, job, outcome, result.reason, full_log)
        result.save()
        if isinstance(result.next, Kind):
            jobs.enqueue(context.db, result.next, job.comparison_id, job.plan_id)
    log.info("%s job %d leads to: %s. %s", job.kind, job.id, result.next or "its comparison", result.reason or "")
