"""A change's cost in cycles of a named CPU, from the two variants' execution profiles."""

from collections.abc import Mapping, Sequence

from patchwatt.analysis.estimates import Cause, Estimate, Ingredient
from patchwatt.base.comparison import Side
from patchwatt.base.store.artifacts import Artifacts
from patchwatt.estimate.binary.function_diff import CodeDifference
from patchwatt.estimate.cpu_model import CpuModel
from patchwatt.estimate.instruction_cost import instruction_cost
from patchwatt.estimate.operations import Operation
from patchwatt.estimate.profile import NoProfile, Profile
from patchwatt.guest.suite.benchmark import Benchmark
from patchwatt.kernel.variant import Kernel


def estimate_of(
    artifacts: Artifacts,
    benchmark: Benchmark,
    kernels: Mapping[Side, Kernel],
    difference: CodeDifference | None,
    profiles: Mapping[Side, Sequence[Profile | NoProfile]],
    model: CpuModel,
    margin_pct: float,
) -> Estimate:
    """From a profile for each side and start state. The causes have no CVEs and commits, which the caller knows."""
    cost = instruction_cost(artifacts, benchmark, kernels, difference, profiles)
    if not (whole := cost.whole) or not whole.pre:
        return Estimate(benchmark.name, benchmark.unit, model.name, problem=cost.problem or "it ran no kernel code")
    price, pct = model.price(Operation.KERNEL_INSTRUCTION), 100 * whole.difference / whole.pre
    low, high = sorted((pct / model.error_factor, pct * model.error_factor))
    added, is_small = price * whole.difference, -margin_pct <= low and high <= margin_pct
    return Estimate(
        *(benchmark.name, benchmark.unit, model.name, "negligible" if is_small else "higher" if low > 0 else "lower"),
        *(price * whole.pre, added, pct, low, high, margin_pct),
        (Cause((), (), tuple(each.name for each in cost.functions[:1]), added),),
        (Ingredient("kernel_instruction", whole.difference, added, f"{whole.difference:,.0f} plain instructions"),),
        *((), whole.pre, whole.difference, 100 * whole.spread / whole.pre, None, cost.states),
    )
