"""Gives the count job the instruction cost of a kept pair, emulating each kernel and start state only once."""

from collections.abc import Mapping, Sequence
from itertools import product

from patchwatt.guest.benchmarks import Benchmark
from patchwatt.guest.hypervisor import emulator
from patchwatt.guest.image import guest_image
from patchwatt.hashing import hash_of
from patchwatt.instructions.cost import InstructionCost, instruction_cost
from patchwatt.instructions.record import record_instructions
from patchwatt.instructions.states import START_STATES
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.coverage import Coverage
from patchwatt.prefilter.difference import CodeDifference
from patchwatt.sides import SIDES, Side
from patchwatt.stages.context import Context
from patchwatt.stages.coverage import counted_once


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
) -> dict[tuple[str, str], Coverage]:
    settings = context.settings
    guest = (kernel.id, options, guest_image(settings).id, emulator(settings).version)
    runs = {(state.name, each.name): (state, each) for state, each in product(START_STATES, benchmarks)}
    keys = {run: hash_of("instructions", guest, state.name, each.version) for run, (state, each) in runs.items()}

    def count(missing: list[tuple[str, str]]) -> dict[tuple[str, str], Coverage]:
        wanted = [runs[run] for run in missing]
        return record_instructions(settings, context.artifacts, kernel, options, wanted, context.progress)

    return counted_once(context, kernel, keys, count)
