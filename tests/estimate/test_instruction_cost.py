import pytest

from patchwatt.estimate.binary.elf import vmlinux_of
from patchwatt.estimate.binary.function_diff import ChangedSymbol, CodeDifference
from patchwatt.estimate.instruction_cost import instruction_cost
from patchwatt.estimate.profile import NoProfile
from patchwatt.estimate.results import Added, InstructionCost
from patchwatt.guest.suite.catalog import select
from patchwatt.kernel.variant import Kernel
from tests.support.profiles import written

(FORK,) = select(["fork"])
WORK = 10
NAMES = ("f", "release", "gone", "new", "slab", "cold")


@pytest.fixture
def cost_of(link):
    """Each side is, for every state, either a problem or the instructions per unit by function."""
    artifacts, kernel = link("".join(f"int {name}(void) {{ return {n}; }}" for n, name in enumerate(NAMES)))
    starts = {each.name: 0xFFFFFFFF << 32 | each.start for each in vmlinux_of(artifacts, kernel).symbols}

    def profile(counts):
        if isinstance(counts, str):
            return NoProfile(counts)
        return written(artifacts, {starts[name]: count * WORK for name, count in counts.items()}, work=WORK)

    def cost(pre, post, changed=(), kernel=kernel):
        profiles = {"pre": [*map(profile, pre)], "post": [*map(profile, post)]}
        difference = None if changed is None else CodeDifference(tuple(ChangedSymbol(name, ()) for name in changed))
        return instruction_cost(artifacts, FORK, dict.fromkeys(profiles, kernel), difference, profiles)

    return cost


def test_changed_functions_show_what_the_noise_of_the_whole_hides(cost_of):
    pre = [{"release": 100, "gone": 5, "slab": slab} for slab in (1000, 1400, 1200, 1000)]
    post = [{"release": free, "new": 7, "slab": 1000} for free in (126, 127, 127, 128)]
    cost = cost_of(pre, post, ["cold", "release", "gone", "new"])
    assert cost.changed == Added(29, 28, 30)
    assert [(each.name, each.added.mean) for each in cost.functions] == [("release", 27), ("new", 7), ("gone", -5)]
    assert (cost.whole.difference, cost.whole.spread, cost.whole.verdict) == (-121, 400, "inconclusive")


@pytest.mark.parametrize(
    ("added", "verdict"), [(11, "more"), (10, "inconclusive"), (0, "inconclusive"), (-11, "fewer")]
)
def test_the_whole_kernel_has_a_verdict_only_outside_its_spread(cost_of, added, verdict):
    totals = (100, 104, 106, 110)
    cost = cost_of([{"f": total} for total in totals], [{"f": total + added} for total in totals])
    assert cost.whole.verdict == verdict


def test_a_change_to_data_alone_has_no_figure_for_changed_functions(cost_of):
    assert cost_of([{"f": 1}] * 4, [{"f": 2}] * 4).changed is None


def test_a_total_below_zero_is_noise_and_no_count(cost_of):
    cost = cost_of([{"f": 5, "slab": -160}] * 4, [{"f": 9}] * 4, ["f"])
    assert (cost.whole, "two starts" in cost.problem) == (None, True)


def test_one_failed_state_leaves_no_figures(cost_of):
    cost = cost_of([{"f": 1}] * 4, [{"f": 1}] * 3 + ["it crashed"], ["f"])
    assert cost == InstructionCost("fork", "fork", problem="failed on the post kernel: it crashed")


def test_changed_code_that_was_not_seen_to_run_is_not_called_free(cost_of):
    cost = cost_of([{"f": 1}] * 4, [{"f": 1}] * 4, ["ext4_create"])
    assert cost.changed is None and "no changed function" in cost.problem


def test_without_a_diff_the_functions_that_moved_steadily_are_named(cost_of):
    pre = [{"f": 5, "cold": 3, "slab": slab} for slab in (1000, 1400, 1200, 1000)]
    post = [{"f": 905, "cold": 3, "slab": 1100}] * 4
    cost = cost_of(pre, post, None)
    assert (cost.changed, [(each.name, each.added.mean) for each in cost.functions]) == (None, [("f", 900)])
    ready = cost_of(pre, post, None, Kernel("ready", "image"))
    assert (ready.functions, ready.whole, ready.whole.verdict) == ((), cost.whole, "more")
