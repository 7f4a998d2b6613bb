"""The measure job: pairs of boots on a machine that does nothing else meanwhile."""

from contextlib import ExitStack

from patchwatt.energy.meter import open_meter
from patchwatt.guest.hypervisor import best_hypervisor
from patchwatt.guest.image import guest_image
from patchwatt.guest.modules import image_with_modules
from patchwatt.host.local import LocalHost
from patchwatt.kinds import Kind
from patchwatt.measure.runner import Runner, Tally, Variant, sized_for
from patchwatt.measure.sample import Sample
from patchwatt.outcomes import Outcome
from patchwatt.plan import Prefilter
from patchwatt.sides import SIDES, Side, blaming
from patchwatt.stages.context import Context
from patchwatt.stages.kernels import kernels_of
from patchwatt.stages.result import Result
from patchwatt.store import comparisons, jobs, kernels, results, samples


def run(context: Context, job: jobs.Job) -> Result:
    db, settings = context.db, context.settings
    comparison, plan = comparisons.get(db, job.comparison_id), comparisons.get_plan(db, job.plan_id)
    kept = [row["name"] for row in results.hits(db, comparison.id, job.plan_id) if row["selected"]]
    benchmarks = context.benchmarks(plan.benchmarks if plan.prefilter is Prefilter.NONE else kept)
    built = kernels_of(context, comparison)
    image = guest_image(settings)

    def variant(side: Side, held: ExitStack) -> Variant:
        kernel = built[side]
        root = held.enter_context(image_with_modules(image, context.artifacts, kernel))
        return Variant(kernel.id, context.artifacts.path(kernel.image), comparison.options(side), root)

    def keep(sample: Sample) -> None:
        with jobs.as_holder(db, job):
            samples.add(db, comparison.id, sample)

    with open_meter(settings, LocalHost(settings.sysfs), settings.sampler_core) as meter, ExitStack() as held:
        variants = {side: variant(side, held) for side in SIDES}
        with blaming("pre"):
            hypervisor = best_hypervisor(settings, image, variants["pre"].image)
        benchmarks = [sized_for(hypervisor.mode, benchmark) for benchmark in benchmarks]
        runner = Runner(settings, hypervisor, image, meter, kernels.toolchain_of(db, built["pre"].id))
        setting_ids = [samples.add_setting(db, runner.setting_of(each), hypervisor.why_emulated) for each in benchmarks]
        tally = Tally(samples.taken(db, comparison.id, setting_ids, since=job.queued_at))
        runner.measure(variants, benchmarks, range(1, plan.pairs + 1), comparison.id, tally, keep, context.progress)

    if any(tally.has_a_pair(benchmark.name) for benchmark in benchmarks):
        return Result(Kind.ANALYZE)
    return Result(Outcome.BENCHMARKS_FAILED, "\n".join(f"{name}: {why}" for name, why in tally.problems.items()))
