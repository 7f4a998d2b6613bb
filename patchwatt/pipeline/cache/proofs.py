"""Proof that boot options take effect on a model's CPU. It is kept, so that another price table needs no boot."""

import json
from collections.abc import Mapping

from patchwatt import __version__
from patchwatt.base.comparison import REFUSALS, Outcome, Side
from patchwatt.base.errors import KernelError, blaming
from patchwatt.base.files import hash_of
from patchwatt.estimate.cpu_model import CpuModel
from patchwatt.guest.image import image_with_modules
from patchwatt.guest.proof import Prover
from patchwatt.guest.suite.benchmark import Benchmark
from patchwatt.kernel.variant import Kernel
from patchwatt.pipeline.cache.guests import emulator_of, image_for_one
from patchwatt.pipeline.cache.kernels import derived
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import kernels
from patchwatt.pipeline.database.comparisons import Comparison


def prove_options(
    context: Context, comparison: Comparison, built: Mapping[Side, Kernel], model: CpuModel, benchmark: Benchmark
) -> None:
    """Raises KernelError: the estimate for an option that the kernel ignored would say that it is free.

    Any image can prove it, so this boots the one that `benchmark` needs anyway.
    """
    if comparison.pre.options == comparison.post.options:
        return
    hypervisor = emulator_of(context, model).hypervisor
    question = (comparison.pre.options, comparison.post.options, comparison.has_one_kernel)
    machine = (hypervisor.version, hypervisor.cpu, model.guest.model_dump(), context.settings.guest_memory_mb)
    for side, kernel in built.items():
        key = hash_of("proof", __version__, machine, question, side, kernel.id)
        with blaming(side):
            if not (artifact := derived(context, key)):
                answer = _refusal(context, model, benchmark, Prover(*question), side, kernel, comparison.options(side))
                artifact = context.artifacts.add_bytes(json.dumps(answer).encode())
                kernels.save_derived(context.db, key, kernel.id, artifact)
            if refusal := json.loads(context.artifacts.path(artifact).read_bytes()):
                raise KernelError(Outcome(refusal[0]), refusal[1])


def _refusal(
    context: Context, model: CpuModel, benchmark: Benchmark, prove: Prover, side: Side, kernel: Kernel, options: str
) -> tuple[Outcome, str] | None:
    """A kernel that does not boot is raised instead, so that it gets another try."""
    context.progress("checking that the boot options take effect")
    emulator, image = emulator_of(context, model), context.artifacts.path(kernel.image)
    try:
        with (
            image_with_modules(image_for_one(context, benchmark), context.artifacts, kernel) as root,
            emulator.booted(root, image, f"nokaslr {options}".strip()) as guest,
        ):
            prove(side, guest, image)
    except KernelError as finding:
        if finding.outcome not in REFUSALS:
            raise
        return finding.outcome, finding.reason
    return None
