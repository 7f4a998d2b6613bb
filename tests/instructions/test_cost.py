import json
from dataclasses import asdict

import pytest

from patchwatt.artifacts import Artifacts
from patchwatt.instructions.cost import Added, InstructionCost, instruction_cost
from patchwatt.instructions.states import START_STATES
from patchwatt.instructions.tally import Tally
from patchwatt.prefilter.coverage import Coverage
from patchwatt.prefilter.function_diff import ChangedSymbol, CodeDifference
from patchwatt.suite.catalog import select

(FORK,) = select(["fork"])
WORK = 10


@pytest.fixture
def cost_of(tmp_path):
    """Each side is, for every state, either a problem or the instructions per unit by function."""
    artifacts = Artifacts(tmp_path)

    def recorded(counts):
        if isinstance(counts, str):
            return Coverage(None, counts)
        tally = Tally(WORK, {name: count * WORK for name, count in counts.items()})
        return Coverage(artifacts.add_bytes(tally.to_bytes()), None)

    def cost(pre, post, changed=(), module=None):
        sides = (
            {(state.name, "fork"): recorded(counts) for state, counts in zip(START_STATES, side, strict=True)}
            for side in (pre, post)
        )
        difference = CodeDifference(tuple(ChangedSymbol(name, ()) for name in changed))
        difference = CodeDifference(modules={module: difference}) if module else difference
        return instruction_cost(artifacts, difference, FORK, *sides)

    return cost


def test_changed_functions_show_what_the_noise_of_the_whole_hides(cost_of):
    pre = [{"free": 100, "gone": 5, "slab": slab} for slab in (1000, 1400, 1200, 1000)]
    post = [{"free": free, "new": 7, "slab": 1000} for free in (126, 127, 127, 128)]
    cost = cost_of(pre, post, ["cold", "free", "gone", "new"])
    assert cost.changed == Added(29, 28, 30)
    assert [(each.name, each.added.mean) for each in cost.functions] == [("free", 27), ("new", 7), ("gone", -5)]
    assert (cost.whole.difference, cost.whole.spread, cost.whole.verdict) == (-121, 400, "inconclusive")
    assert json.loads(json.dumps(asdict(cost)))["unit"] == "fork"


@pytest.mark.parametrize(
    ("added", "verdict"), [(11, "more"), (10, "inconclusive"), (0, "inconclusive"), (-11, "fewer")]
)
def test_the_whole_kernel_has_a_verdict_only_outside_its_spread(cost_of, added, verdict):
    totals = (100, 104, 106, 110)
    cost = cost_of([{"f": total} for total in totals], [{"f": total + added} for total in totals])
    assert cost.whole.verdict == verdict


def test_a_change_to_data_alone_has_no_figure_for_changed_functions(cost_of):
    assert cost_of([{"f": 1}] * 4, [{"f": 2}] * 4).changed is None


def test_one_failed_state_leaves_no_figures(cost_of):
    cost = cost_of([{"f": 1}] * 4, [{"f": 1}] * 3 + ["it crashed"], ["f"])
    assert cost == InstructionCost("fork", "fork", problem="failed on the post kernel: it crashed")


def test_changed_code_that_was_not_seen_to_run_is_not_called_free(cost_of):
    cost = cost_of([{"f": 1}] * 4, [{"f": 1}] * 4, ["ext4_create"])
    assert cost.changed is None and "no disk" in cost.problem


def test_a_modules_function_is_told_from_the_kernels_of_that_name(cost_of):
    pre, post = ([{"send": kernel, "send [sctp]": module}] * 4 for kernel, module in ((5, 10), (50, 13)))
    assert cost_of(pre, post, ["send"], module="sctp").changed == Added(3, 3, 3)
