"""Gives the count job the instruction cost of a kept pair, emulating each kernel and start state only once."""

from collections.abc import Mapping, Sequence
from itertools import product

from patchwatt.guest.benchmarks import Benchmark
from patchwatt.guest.hypervisor import emulator
from patchwatt.guest.image import guest_image
from patchwatt.hashing import hash_of
from patchwatt.instructions.cost import InstructionCost, instruction_cost
from patchwatt.instructions.record import Recorded, record_instructions
from patchwatt.instructions.states import START_STATES
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.difference import CodeDifference
from patchwatt.sides import SIDES, Side
from patchwatt.stages.context import Context
from patchwatt.stages.coverage import derived
from patchwatt.store import kernels


def costs_of(
    context: Context,
    built: Mapping[Side, Kernel],
    options: Mapping[Side, str],
    difference: CodeDifference,
    benchmarks: Sequence[Benchmark],
) -> list[InstructionCost]:
    if difference.modules:
        problem = "the change is in a module, and the counting guest loads none"
        return [InstructionCost(each.name, each.unit, problem=problem) for each in benchmarks]
    pre, post = (_recorded(context, built[side], options[side], benchmarks) for side in SIDES)
    return [instruction_cost(context.artifacts, difference, each, pre, post) for each in benchmarks]


def _recorded(
    context: Context, kernel: Kernel, options: str, benchmarks: Sequence[Benchmark]
) -> dict[tuple[str, str], Recorded]:
    settings = context.settings
    guest = (kernel.id, options, guest_image(settings).id, emulator(settings).version)
    runs = list(product(START_STATES, benchmarks))
    keys = {(state.name, each.name): hash_of("instructions", guest, state.name, each.version) for state, each in runs}
    recorded = {run: Recorded(artifact, None) for run, key in keys.items() if (artifact := derived(context, key))}
    if missing := [(state, each) for state, each in runs if (state.name, each.name) not in recorded]:
        counted = record_instructions(settings, context.artifacts, kernel, options, missing, context.progress)
        for run, result in counted.items():
            if result.artifact:
                kernels.save_derived(context.db, keys[run], kernel.id, result.artifact)
        recorded |= counted
    return recorded
