"""From the settings to a machine with its instruments, and from a comparison to what it boots."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from patchwatt.database import kernels, machines
from patchwatt.database.comparisons import Comparison
from patchwatt.doctor.trials import examine, why_energy_is_distrusted
from patchwatt.energy.meter import open_meter
from patchwatt.guest.image import GuestImage
from patchwatt.guest.modules import image_with_modules
from patchwatt.guest.proof import Prover
from patchwatt.hashing import hash_of
from patchwatt.host.cpus import choose_cores
from patchwatt.host.state import Cooling, facts_of
from patchwatt.machines.machine import Bootable
from patchwatt.measure.policy import policy_for, work_for
from patchwatt.measure.records import Conditions
from patchwatt.measure.testbed import Keep, MeteredBoot, Testbed, open_host, open_machine
from patchwatt.plan import Plan
from patchwatt.sides import Side, blaming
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
def open_testbed(
    context: Context, comparison: Comparison, plan: Plan, image: GuestImage, pre: Bootable, keep: Keep
) -> Iterator[Testbed]:
    settings = context.settings.model_copy(update={"guest_cpu": plan.guest_cpu or context.settings.guest_cpu})
    with open_host(settings) as host, ExitStack() as held:
        cores = choose_cores(host, settings)
        with blaming("pre"):
            machine = held.enter_context(open_machine(settings, host, image, pre, cores, context.progress))
        facts, findings = facts_of(host, cores), examine(host, settings)
        distrust = why_energy_is_distrusted(host, settings)
        with open_meter(settings, host, cores.sampler, distrust=distrust) as meter:
            conditions = Conditions(
                machine=settings.machine_name,
                mode=machine.mode,
                host_kernel=facts.kernel,
                host_cpu=facts.cpu,
                microcode=facts.microcode,
                untuned=facts.untuned,
                energy_source=meter.source,
                qemu_version=machine.qemu_version,
                guest_cpu=machine.guest_cpu,
                guest_memory_mb=machine.guest_memory_mb,
                guest_image=image.id,
                guest_options=machine.guest_options,
                native_boot=settings.native_boot if machine.mode == "native" else None,
                toolchain=kernels.toolchain_of(context.db, pre.kernel_id),
            )
        yield Testbed(
            settings=settings,
            host=host,
            machine=machine,
            cores=cores,
            cooling=None if machine.mode == "emulated" else Cooling(host),
            policy=policy_for(settings, machine.mode),
            conditions=conditions,
            tools=image.tools,
            prove=Prover(comparison.pre.options, comparison.post.options, comparison.has_one_kernel),
            energy_distrust=distrust,
            keep=keep,
        )
    machines.report_in(context.db, conditions, findings, pre.kernel_id, pre.options)


def calibrated(
    context: Context, testbed: Testbed, variant: Bootable, benchmarks: Sequence[Benchmark]
) -> list[Benchmark]:
    """One that fails here keeps its declared work, and shows why when it is measured."""
    if (target := testbed.policy.run_seconds) is None:
        return list(benchmarks)
    conditions = testbed.conditions
    place = (
        conditions.machine,
        conditions.mode,
        conditions.host_cpu,
        conditions.guest_cpu,
        conditions.guest_image,
        target,
    )
    keys = {each.name: hash_of(place, each.version) for each in benchmarks}
    work = {name: machines.calibrated_work(context.db, key) for name, key in keys.items()}
    if missing := [each for each in benchmarks if not (work[each.name] or each.fixed_time)]:
        with testbed.booted("pre", variant) as booted:
            for done, each in enumerate(missing):
                context.progress("calibrating the work", done, len(missing))
                if found := work_for(target, each.work, each.max_work, partial(_seconds_of, booted, each)):
                    machines.add_calibration(context.db, keys[each.name], conditions.machine, each.name, target, found)
                    work[each.name] = found
    return [each.with_work(work[each.name] or each.work) for each in benchmarks]


def _seconds_of(booted: MeteredBoot, benchmark: Benchmark, work: int) -> float | None:
    metered = booted.metered(benchmark, work)
    return metered.reading.seconds if metered.reading and not metered.run.problem else None
