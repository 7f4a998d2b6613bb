"""A new workload's counter rates: from a user's `perf stat` file, or from one run on a sweep's own kernel."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from patchwatt.analysis.papers.perf_events import HERZOG
from patchwatt.analysis.papers.prediction import rates_of
from patchwatt.analysis.papers.stat_file import read_runs
from patchwatt.base.errors import UsageError
from patchwatt.base.files import machine_lock
from patchwatt.guest.image import guest_image
from patchwatt.guest.suite.benchmark import Benchmark
from patchwatt.measure.pairs import counts_of_a_run
from patchwatt.measure.perf import why_unavailable
from patchwatt.measure.testbed import Testbed
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import comparisons
from patchwatt.pipeline.jobs.measure import calibrated, opened_testbed
from patchwatt.pipeline.results.predict import Training


class Counted(NamedTuple):
    rates: dict[str, float]
    warnings: list[str]


def from_file(path: Path, training: Training) -> Counted:
    file, events = read_runs(path), training.events
    rates = rates_of(file.runs)
    if file.lacking(events) or not rates.keys() >= set(training.rates.columns):
        raise UsageError(
            f"{path} lacks {file.lacking(events) or 'cycles beside the other events'}. "
            f"Count with `perf stat -o FILE -e {','.join(events)} COMMAND`."
        )
    if file.user_only & set(events):
        raise UsageError(f"{path} counts user space alone (:u), and the model the kernel too. Run perf as root.")
    warnings = [f"Multiplexed, so perf's estimate: {event}." for event in events if event in file.multiplexed]
    return Counted(rates, warnings)


def from_a_run(context: Context, workload: Benchmark, training: Training) -> Counted:
    """The counts are not stored."""
    settings, cell = context.settings, training.cell
    comparison = comparisons.get(context.db, cell["comparison_id"])
    plan, image = comparisons.get_plan(context.db, cell["plan_id"]), guest_image(settings, context.progress)
    with ExitStack() as held:
        if not settings.ssh:
            held.enter_context(machine_lock(settings.lock_dir, alone=True, progress=context.progress))
        testbed, variants = held.enter_context(
            opened_testbed(context, comparison, plan, image, [None], lambda *records: None)
        )
        _refuse_unless_like_the_sweep(testbed, training)
        (workload,) = calibrated(context, testbed, variants[None]["pre"], [workload])
        context.progress(f"counting the events of {workload.name}")
        with testbed.booted("post", variants[None]["post"]) as booted:
            booted.warm_up(workload)
            counts = {each.event: each for each in counts_of_a_run(booted, workload, 1, 1, HERZOG)}
    for event in training.events:
        if counts[event].value is None or not counts["cycles"].value:
            raise UsageError(f"{workload.name} gave no count of {event}: {counts[event].absent or 'it is 0'}")
    return Counted(rates_of([{event: each.value for event, each in counts.items() if each.value is not None}]), [])


def _refuse_unless_like_the_sweep(testbed: Testbed, training: Training) -> None:
    place, here = training.result.places[0], testbed.conditions
    if (here.machine, here.mode) != (place.machine, place.mode):
        raise UsageError(
            f"The sweep ran {place.label}, and this would run {here.mode} on {here.machine}. "
            "Count the workload there, or bring a perf stat file."
        )
    if why := why_unavailable(testbed.host):
        raise UsageError(f"The workload cannot be counted: {why}.")
