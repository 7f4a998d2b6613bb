from hypothesis import given
from hypothesis import strategies as st

from patchwatt.measure.pairs import sides_in_order


@given(st.text(), st.integers(1, 60))
def test_neither_side_goes_first_more_often(seed, blocks):
    orders = [sides_in_order(seed, block) for block in range(1, blocks + 1)]
    assert all(sorted(order) == ["post", "pre"] for order in orders)
    assert abs(sum(1 if first == "pre" else -1 for first, _ in orders)) == blocks % 2


def test_the_seed_decides_the_order():
    def order(seed):
        return tuple(sides_in_order(seed, block) for block in range(1, 41))

    assert order("a") == order("a")
    assert len({order(seed) for seed in "abcde"}) == 5
