"""From the settings to a machine with its instruments, and from a comparison to what it boots."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from patchwatt.database import kernels, machines
from patchwatt.database.comparisons import Comparison
from patchwatt.doctor.examine import examine
from patchwatt.doctor.instruments import why_energy_is_distrusted
from patchwatt.energy.meter import open_meter
from patchwatt.guest.image import GuestImage
from patchwatt.guest.modules import image_with_modules
from patchwatt.host.cooling import Cooling
from patchwatt.host.cores import choose_cores
from patchwatt.host.facts import facts_of
from patchwatt.machines.open import open_host, open_machine
from patchwatt.machines.variant import Variant
from patchwatt.measure.policy import policy_for
from patchwatt.measure.rig import Keep, Rig
from patchwatt.measure.sample import Setting
from patchwatt.plan import Plan
from patchwatt.sides import Side, blaming
from patchwatt.stages.context import Context
from patchwatt.stages.kernels import bootable_kernels, kernels_of
from patchwatt.stages.proof import Prover


def variants_of(
    context: Context, comparison: Comparison, layout: str | None, image: GuestImage, held: ExitStack
) -> dict[Side, Variant]:
    artifacts = context.artifacts
    built = bootable_kernels(context, comparison, layout) or kernels_of(context, comparison, layout)
    return {
        side: Variant(
            kernel.id,
            artifacts.path(kernel.image),
            comparison.options(side),
            held.enter_context(image_with_modules(image, artifacts, kernel)),
            artifacts.path(kernel.modules) if kernel.modules else None,
        )
        for side, kernel in built.items()
    }


@contextmanager
def open_rig(
    context: Context, comparison: Comparison, plan: Plan, image: GuestImage, pre: Variant, keep: Keep
) -> Iterator[Rig]:
    settings = context.settings.model_copy(update={"guest_cpu": plan.guest_cpu or context.settings.guest_cpu})
    with open_host(settings) as host, ExitStack() as held:
        cores = choose_cores(host, settings)
        with blaming("pre"):
            machine = held.enter_context(open_machine(settings, host, image, pre, cores, context.progress))
        facts, findings = facts_of(host, cores), examine(host, settings)
        distrust = why_energy_is_distrusted(host, settings)
        with open_meter(settings, host, cores.sampler, distrust=distrust) as meter:
            setting = Setting(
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
        yield Rig(
            settings=settings,
            host=host,
            machine=machine,
            cores=cores,
            cooling=None if machine.mode == "emulated" else Cooling(host),
            policy=policy_for(settings, machine.mode),
            setting=setting,
            tools=image.tools,
            prove=Prover(comparison),
            energy_distrust=distrust,
            keep=keep,
        )
    machines.report_in(context.db, setting, findings, pre.kernel_id, pre.options)
