"""What a verdict takes from other comparisons and other layouts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from patchwatt.analysis.verdicts import q_values
from tests.support.samples import effect, only, rows

pytestmark = pytest.mark.filterwarnings("error")


def others(overhead_pct, sem_pct, **columns):
    samples = effect(overhead_pct, sem_pct, **columns)
    return [samples.assign(comparison=f"other {number}") for number in range(9)]


def test_q_values_agree_with_scipy_in_each_family():
    random = np.random.default_rng(1)
    p, family = pd.Series(random.random(300).round(2) ** 3), pd.Series(random.integers(3, size=300))
    p[::7] = np.nan
    expected = p.dropna().groupby(family).transform(stats.false_discovery_control)
    np.testing.assert_allclose(q_values(p, family), expected.reindex(p.index))


@pytest.mark.parametrize(
    ("company", "size", "verdict"),
    [
        (others(0.1, 1), 10, "inconclusive"),
        (others(20, 1), 10, "higher"),
        (others(0.5, 0.001), 10, "inconclusive"),
        (others(0.1, 1, family="another"), 1, "higher"),
        (others(0.1, 1, machine="another"), 1, "higher"),
    ],
    ids=["among harmless ones", "among real costs", "among negligible costs", "another family", "another machine"],
)
def test_a_borderline_result_depends_on_its_family(company, size, verdict):
    (row,) = [row for row in rows(effect(4.3, 1), *company) if row["comparison"] == "fix"]
    assert 0.005 < row["p_value"] < 0.01
    assert (row["family"], row["family_size"]) == ("all samples given", size)
    assert (row["verdict"], row["uncorrected_verdict"]) == (verdict, "higher")


LAYOUTS = [
    ([], None),
    ([(3.5, 0.3), (6, 0.3)], "confirmed"),
    ([(3.5, 0.3), (0, 0.1)], "layout effect"),
    ([(0.3, 0.01)], "layout effect"),
    ([(-3, 0.3)], "layout effect"),
    ([(3.5, 0.3), (1, 3)], "undecided"),
]


@pytest.mark.parametrize(("sign", "verdict"), [(1, "higher"), (-1, "lower")])
def test_other_layouts_confirm_a_result_or_not(sign, verdict):
    found = rows(
        *(
            effect(sign * pct, sem, comparison=str(case), layout=f"L{n}" if n else None, setting=f"S{n}")
            for case, (layouts, _) in enumerate(LAYOUTS)
            for n, (pct, sem) in enumerate([(4, 0.3), *layouts])
        )
    )
    assert {(row["verdict"], row["family_size"], row["n_pre"]) for row in found} == {(verdict, len(LAYOUTS), 6)}
    assert [row["confirmation"] for row in found] == [confirmation for _, confirmation in LAYOUTS]
    assert found[3]["other_layouts"].startswith(f"L1 {sign * 0.3:+.2f}% (")


def test_a_cost_that_was_overstated_by_chance_is_not_blamed_on_layout():
    row = only(effect(4.3, 1), effect(1.9, 0.5, layout="L"))
    assert (row["verdict"], row["confirmation"]) == ("higher", "undecided")
    assert row["other_layouts"] == "L +1.90% (-0.13..+3.98)"


def test_layouts_confirm_nothing_that_was_not_found_or_ran_elsewhere():
    assert only(effect(0, 0.1), effect(4, 0.1, layout="L"))["confirmation"] is None
    ordinary, other = rows(effect(4, 0.1, machine="a"), effect(4, 0.1, layout="L", machine="b"))
    assert ordinary["confirmation"] is None
    assert 'layout "L"' in other["note"]


def test_the_noise_floor_comes_from_the_machines_controls():
    found = rows(
        effect(3, 0.1, comparison="z1", control=True, machine="a"),
        effect(0, 4, comparison="z2", control=True, machine="a"),
        effect(50, 1, machine="a"),
        effect(50, 1, machine="b"),
        effect(50, 1, machine="a", benchmark="pipe"),
    )
    floor = pytest.approx(2 * ((3**2 + 4**2) / 2) ** 0.5)
    assert [(row["noise_floor_pct"], row["noise_floor_from"]) for row in found[:3]] == [
        (floor, "2 controls of this benchmark"),
        (None, None),
        (floor, "2 controls of other benchmarks"),
    ]
