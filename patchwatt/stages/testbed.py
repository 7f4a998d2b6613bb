"""From a comparison to what it boots and the machine that boots it, with the work that fills a run there."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from patchwatt.database import kernels, machines
from patchwatt.database.comparisons import Comparison
from patchwatt.guest.image import GuestImage
from patchwatt.guest.modules import image_with_modules
from patchwatt.guest.proof import Prover
from patchwatt.hashing import hash_of
from patchwatt.machines.machine import Bootable
from patchwatt.measure.policy import work_for
from patchwatt.measure.testbed import Keep, Testbed, open_testbed
from patchwatt.plan import Plan
from patchwatt.sides import Side
from patchwatt.stages.context import Context
from patchwatt.stages.kernels import bootable_kernels, kernels_of
from patchwatt.suite.benchmark import Benchmark


def variants_of(
    context: Context, comparison: Comparison, layout: str | None, image: GuestImage, held: ExitStack
) -> dict[Side, Bootable]:
    artifacts = context.artifacts
    built = bootable_kernels(context, comparison, layout) or kernels_of(context, comparison, layout)
    return {
        side: Bootable(
            kernel.id,
            artifacts.path(kernel.image),
            comparison.options(side),
            held.enter_context(image_with_modules(image, artifacts, kernel)),
            artifacts.path(kernel.modules) if kernel.modules else None,
        )
        for side, kernel in built.items()
    }


@contextmanager
def opened_testbed(
    context: Context, comparison: Comparison, plan: Plan, image: GuestImage, pre: Bootable, keep: Keep
) -> Iterator[Testbed]:
    settings = context.settings.model_copy(update={"guest_cpu": plan.guest_cpu or context.settings.guest_cpu})
    toolchain = kernels.toolchain_of(context.db, pre.kernel_id)
    prove = Prover(comparison.pre.options, comparison.post.options, comparison.has_one_kernel)
    with open_testbed(settings, pre, image, toolchain, prove, keep, context.progress) as testbed:
        yield testbed
    machines.report_in(context.db, testbed.conditions, testbed.findings, pre.kernel_id, pre.options)


def calibrated(
    context: Context, testbed: Testbed, variant: Bootable, benchmarks: Sequence[Benchmark]
) -> list[Benchmark]:
    """One that fails here keeps its declared work, and shows why when it is measured."""
    if (target := testbed.policy.run_seconds) is None:
        return list(benchmarks)
    here = testbed.conditions
    place = (here.machine, here.mode, here.host_cpu, here.guest_cpu, here.guest_image, target)
    keys = {each.name: hash_of(place, each.version) for each in benchmarks}
    work = {name: machines.calibrated_work(context.db, key) for name, key in keys.items()}
    if missing := [each for each in benchmarks if not (work[each.name] or each.fixed_time)]:
        with testbed.booted("pre", variant) as booted:
            for done, each in enumerate(missing):
                context.progress("calibrating the work", done, len(missing))
                if found := work_for(target, each.work, each.max_work, partial(booted.seconds_of, each)):
                    machines.add_calibration(context.db, keys[each.name], here.machine, each.name, target, found)
                    work[each.name] = found
    return [each.with_work(work[each.name] or each.work) for each in benchmarks]
