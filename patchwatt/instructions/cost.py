"""What a change adds to each unit of a benchmark's work, in kernel instructions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from patchwatt.artifacts import Artifacts
from patchwatt.instructions.states import START_STATES
from patchwatt.instructions.tally import Tally, in_module
from patchwatt.prefilter.coverage import Coverage
from patchwatt.prefilter.function_diff import CodeDifference
from patchwatt.suite.benchmark import Benchmark

Verdict = Literal["more", "fewer", "inconclusive"]
Records = Mapping[tuple[str, str], Coverage]
Pairs = Sequence[tuple[Tally, Tally]]

_NOT_SEEN = (
    "no changed function was seen to run in the counting guest, which has no disk, "
    "and finds a module's functions only with CONFIG_KALLSYMS"
)


@dataclass(frozen=True)
class Added:
    """Post less pre, over the start states."""

    mean: float
    low: float
    high: float

    @property
    def is_unsteady(self) -> bool:
        """Then the benchmark calls the changed functions more often in some states, whatever the change does."""
        return self.high - self.low > max(1, abs(self.mean))


@dataclass(frozen=True)
class FunctionCost:
    name: str
    pre: float
    added: Added


@dataclass(frozen=True)
class WholeKernel:
    pre: float
    post: float
    difference: float
    spread: float
    """How far one kernel's total moves between start states: the wider of the two sides' ranges."""
    verdict: Verdict


@dataclass(frozen=True)
class InstructionCost:
    """Every figure is emulated kernel instructions per `unit`. With a problem there are none."""

    benchmark: str
    unit: str
    states: int = 0
    changed: Added | None = None
    """In the functions whose code changed, without what they call. None also if none of them ran."""
    functions: tuple[FunctionCost, ...] = ()
    """Those of them that ran, the largest difference first."""
    whole: WholeKernel | None = None
    problem: str | None = None


def instruction_cost(
    artifacts: Artifacts,
    difference: CodeDifference,
    benchmark: Benchmark,
    pre_recorded: Records,
    post_recorded: Records,
) -> InstructionCost:
    """The records are as `record_instructions` returns them, and hold this benchmark in every start state."""
    keys = [(state.name, benchmark.name) for state in START_STATES]
    tallies = []
    for side, records in (("pre", pre_recorded), ("post", post_recorded)):
        for key in keys:
            artifact = records[key].artifact
            if artifact is None:
                problem = f"failed on the {side} kernel: {records[key].problem}"
                return InstructionCost(benchmark.name, benchmark.unit, problem=problem)
            tallies.append(Tally.from_bytes(artifacts.path(artifact).read_bytes()))
    pairs = list(zip(tallies[: len(keys)], tallies[len(keys) :], strict=True))
    names = [function.name for function in difference.functions]
    names += [in_module(each.name, module) for module, part in difference.modules.items() for each in part.functions]
    functions = _functions(pairs, names)
    if names and not functions and not any(part.data for part in (difference, *difference.modules.values())):
        return InstructionCost(benchmark.name, benchmark.unit, problem=_NOT_SEEN)
    changed = _added(pairs, *names) if functions else None
    return InstructionCost(benchmark.name, benchmark.unit, len(pairs), changed, functions, _whole(pairs))


def _added(pairs: Pairs, *names: str) -> Added:
    differences = [post.per_unit(*names) - pre.per_unit(*names) for pre, post in pairs]
    return Added(fmean(differences), min(differences), max(differences))


def _functions(pairs: Pairs, names: Sequence[str]) -> tuple[FunctionCost, ...]:
    ran = (name for name in names if any(tally.functions.get(name) for pair in pairs for tally in pair))
    costs = (FunctionCost(name, fmean(pre.per_unit(name) for pre, _ in pairs), _added(pairs, name)) for name in ran)
    return tuple(sorted(costs, key=lambda cost: (-abs(cost.added.mean), cost.name)))


def _whole(pairs: Pairs) -> WholeKernel:
    pre, post = ([tally.total_per_unit for tally in side] for side in zip(*pairs, strict=True))
    difference = fmean(post) - fmean(pre)
    spread = max(max(side) - min(side) for side in (pre, post))
    verdict: Verdict = "inconclusive" if abs(difference) <= spread else "more" if difference > 0 else "fewer"
    return WholeKernel(fmean(pre), fmean(post), difference, spread, verdict)
