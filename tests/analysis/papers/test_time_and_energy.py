import pandas as pd
import pytest
from scipy import stats

from patchwatt.analysis.papers import published
from patchwatt.analysis.papers.time_and_energy import fit, r_squared, relation

CELLS = published.mitigation_overheads().fillna(0)
BOTH = CELLS["runtime_significant"] & CELLS["energy_significant"]
EITHER = CELLS["runtime_significant"] | CELLS["energy_significant"]


@pytest.mark.parametrize(
    ("cells", "overall", "small"),
    [
        (CELLS[BOTH], (258, 0.8396, 2.252, 0.9923), (137, 0.459, 0.714, 0.755)),
        (CELLS[EITHER], (322, 0.8408, 1.758, 0.9924), (201, 0.561, 0.718, 0.796)),
        (CELLS, (460, 0.8421, 1.198, 0.9926), (339, 0.656, 0.675, 0.825)),
    ],
)
def test_the_published_tables_give_the_published_line(cells, overall, small):
    whole, part = map(vars, fit(cells).values())
    assert (whole["n"], whole["slope"], whole["intercept"], whole["r_squared"]) == pytest.approx(overall, abs=6e-4)
    inside = cells[(cells["runtime_pct"].abs() <= 10) & (cells["energy_pct"].abs() <= 10)]
    of_papers_line = r_squared((0.84, 1.14), inside["runtime_pct"], inside["energy_pct"])
    found = (part["n"], part["r_squared_of_overall_line"], of_papers_line, part["r_squared"])
    assert found == pytest.approx(small, abs=6e-4)
    assert whole["pearson_r"] == pytest.approx(stats.pearsonr(cells["runtime_pct"], cells["energy_pct"])[0])
    assert whole["spearman"] == pytest.approx(stats.spearmanr(cells["runtime_pct"], cells["energy_pct"])[0])


def test_results_that_are_significant_in_one_metric_are_counted():
    found = relation(CELLS)
    assert found.significant_in == {"both": 258, "runtime only": 56, "energy only": 8}
    assert found.in_one_metric_pct == pytest.approx(100 * 64 / 322)
    assert found.fit["overall"].n == sum(row.results for row in found.quadrants) == 322
    assert found.power is None


def points(*pairs):
    frame = pd.DataFrame(pairs, columns=["runtime_pct", "energy_pct"], dtype=float)
    return frame.assign(runtime_significant=True, energy_significant=True)


def test_quadrants_go_round_as_in_the_paper():
    found = relation(points((1, 1), *[(-1, 1)] * 2, *[(-1, -1)] * 3, *[(1, -1)] * 4, (0, 1), (5, None)))
    assert [row.results for row in found.quadrants] == [1, 2, 3, 4, 1]
    assert [row.quadrant for row in found.quadrants[:4]] == list(published.QUADRANTS_PCT)


@pytest.mark.parametrize("pairs", [[], [(1, 2), (3, 5)], [(0.1, 1), (0.1, 2), (0.1, 3)]])
def test_too_few_or_constant_points_give_no_line(pairs):
    line = vars(relation(points(*pairs)).fit["overall"])
    assert line == dict.fromkeys(line) | {"n": len(pairs)}
