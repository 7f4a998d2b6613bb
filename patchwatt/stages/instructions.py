"""Gives the count job the instruction cost of a kept pair, emulating each kernel and start state only once."""

from collections.abc import Mapping, Sequence
from itertools import product

from patchwatt.guest.hypervisor import emulator
from patchwatt.hashing import hash_of
from patchwatt.instructions.cost import InstructionCost, instruction_cost
from patchwatt.instructions.emulation import why_uncountable
from patchwatt.instructions.ramdisk import ramdisk_id
from patchwatt.instructions.record import record_instructions
from patchwatt.instructions.states import START_STATES
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.coverage import Coverage, load_counts
from patchwatt.prefilter.function_diff import CodeDifference
from patchwatt.sides import SIDES, Side
from patchwatt.stages.context import Context
from patchwatt.stages.coverage import counted_once, coverage_of
from patchwatt.suite.benchmark import Benchmark


def costs_of(
    context: Context,
    built: Mapping[Side, Kernel],
    options: Mapping[Side, str],
    difference: CodeDifference,
    benchmarks: Sequence[Benchmark],
) -> list[InstructionCost]:
    countable = [each for each in benchmarks if not why_uncountable(each)]
    modules = _modules_loaded(context, built, options, countable)
    pre, post = (_recorded(context, built[side], options[side], countable, modules) for side in SIDES)
    return [
        instruction_cost(context.artifacts, difference, each, pre, post)
        if each in countable
        else InstructionCost(each.name, each.unit, problem=why_uncountable(each))
        for each in benchmarks
    ]


def _modules_loaded(
    context: Context, built: Mapping[Side, Kernel], options: Mapping[Side, str], benchmarks: Sequence[Benchmark]
) -> dict[str, list[str]]:
    """By benchmark, as the prefilter saw them on either side. Both sides then start with the same files."""
    modules: dict[str, set[str]] = {each.name: set() for each in benchmarks}
    for side in SIDES:
        if built[side].modules:
            coverage = coverage_of(context, built[side], options[side], benchmarks)
            for name, counts in load_counts(context.artifacts, coverage).items():
                modules[name].update(counts.modules)
    return {name: sorted(loaded) for name, loaded in modules.items()}


def _recorded(
    context: Context, kernel: Kernel, options: str, benchmarks: Sequence[Benchmark], modules: Mapping[str, list[str]]
) -> dict[tuple[str, str], Coverage]:
    settings = context.settings
    guest = (kernel.id, options, emulator(settings).version)
    files = {each.name: (each.version, ramdisk_id(settings, each), modules[each.name]) for each in benchmarks}
    runs = {(state.name, each.name): (state, each) for state, each in product(START_STATES, benchmarks)}
    keys = {(state, name): hash_of("instructions", guest, state, files[name]) for state, name in runs}

    def count(missing: list[tuple[str, str]]) -> dict[tuple[str, str], Coverage]:
        wanted = [runs[run] for run in missing]
        return record_instructions(settings, context.artifacts, kernel, options, wanted, context.progress, modules)

    return counted_once(context, kernel, keys, count)
