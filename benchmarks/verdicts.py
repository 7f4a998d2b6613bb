"""Machine time, power, false discoveries and coverage of the default verdicts, beside the paper's method. Simulated.

    python -m benchmarks.verdicts [--shape FILE | --normal] [--comparisons N] [--real SHARE] [--energy] [--seed N]

Of the comparisons, 80 % cost nothing, 10 % cost 1 % and 10 % cost 5 %. Both methods see the same runs, each freshly
booted. The paper's takes 92 a side and tests at p < 0.05; its power is also given after our correction. Ours stops by
the measuring job's rule, and its samples go through the analysis that `patchwatt analyze` runs.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.verdicts_noise import Shape
from patchwatt.analysis.design import Design
from patchwatt.analysis.stopping import Rule, settled
from patchwatt.analysis.verdicts import FALSE_DISCOVERY_RATE, q_values, verdicts

DEVIATIONS_PCT = (0.5, 1, 2, 3)
EFFECTS_PCT = (1, 5)
PAPER_RUNS = 92
RULE = Rule(Design().floor, Design().cap, margin_pct=1)


def pairs_taken(log_values: np.ndarray) -> np.ndarray:
    """Takes values by metric, comparison, pair and side. Measuring ends at the first look that settles every metric."""
    log_ratios = log_values[..., 1] - log_values[..., 0]
    taken = np.full(log_values.shape[1], RULE.cap)
    for look in reversed(RULE.design.looks):
        taken[np.all([settled(RULE, metric[:, :look]) for metric in log_ratios], axis=0)] = look
    return taken


def analyzed(log_values: np.ndarray, taken: np.ndarray, design: str) -> pd.DataFrame:
    """The runtime rows, in the order of the comparisons."""
    is_taken = np.broadcast_to((np.arange(RULE.cap) < taken[:, np.newaxis])[..., np.newaxis], log_values.shape[1:])
    comparison, block, post = np.nonzero(is_taken)
    names = pd.Index([f"{number:09}" for number in range(len(taken))])
    samples = pd.DataFrame(
        {
            "comparison": pd.Categorical.from_codes(comparison, names),
            "side": pd.Categorical.from_codes(post, pd.Index(["pre", "post"])),
            "block": block,
            **{name: np.exp(values[is_taken]) for name, values in zip(("seconds", "joules"), log_values, strict=False)},
        }
    )
    found = verdicts(samples.assign(benchmark="simulated", design=design), RULE.margin_pct)
    return found[found["metric"] == "runtime"].reset_index(drop=True)


def scores(is_reported: pd.Series, overhead_pct: pd.Series, truth: np.ndarray) -> dict[str, float]:
    is_right = is_reported & (overhead_pct > 0) & (truth > 0)
    return {
        "power": is_right[truth > 0].mean(),
        "at 1 %": is_right[truth == EFFECTS_PCT[0]].mean(),
        "false": (is_reported & ~is_right).sum() / max(is_reported.sum(), 1),
    }


def simulate(log_values: np.ndarray, truth: np.ndarray) -> dict[str, dict[str, float]]:
    taken = pairs_taken(log_values)
    ours = analyzed(log_values, taken, RULE.design.name)
    is_covered = (ours["ci_low"] <= truth) & (ours["ci_high"] >= truth)
    is_early = taken < RULE.cap
    paper = analyzed(log_values[:1], np.full(len(truth), PAPER_RUNS), "fixed")
    q = q_values(paper["p_mannwhitney"].astype(float), paper["benchmark"])
    return {
        "ours": {
            "time": taken.mean() / PAPER_RUNS,
            **scores(ours["verdict"].isin(["higher", "lower"]), ours["overhead_pct"], truth),
            "coverage": is_covered.mean(),
            "if early": is_covered[is_early].mean(),
            "cleared": (ours["verdict"] == "negligible")[truth == 0].mean(),
        },
        "paper": {"time": 1, **scores(paper["mannwhitney_significant"], paper["mean_overhead_pct"], truth)},
        "paper, corrected": {"time": 1, **scores(q <= FALSE_DISCOVERY_RATE, paper["mean_overhead_pct"], truth)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", type=Path, default=Path(__file__).with_name("verdicts_noise.json"))
    parser.add_argument("--normal", action="store_true", help="normal, independent noise in place of the shape")
    parser.add_argument("--comparisons", type=int, default=5000)
    parser.add_argument("--real", type=float, default=0.2, help="the share of comparisons that cost something")
    parser.add_argument("--energy", action="store_true", help="energy must settle too, with noise of its own")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    shape = Shape() if options.normal else Shape(**json.loads(options.shape.read_text()))
    random = np.random.default_rng(options.seed)
    truth = np.repeat(EFFECTS_PCT, round(options.comparisons * options.real / len(EFFECTS_PCT)))
    truth = np.pad(truth, (0, options.comparisons - len(truth)))
    effect = np.log1p(truth / 100)[:, np.newaxis, np.newaxis] * np.array([0, 1])

    results = {}
    for deviation in DEVIATIONS_PCT:
        noise = np.array([shape.draw(random, len(truth), RULE.cap) for _ in range(1 + options.energy)])
        for method, figures in simulate(effect + noise * deviation / 100, truth).items():
            results[f"{deviation:g} %", method] = figures
    print(f"Simulated: {len(truth)} comparisons at each deviation, seed {options.seed}.\n{shape}\n")
    print((100 * pd.DataFrame(results).T).to_string(float_format="{:.1f}".format, na_rep="-"))
    print(
        "\nAll in percent. time: boots, of the paper's. power: real costs found. at 1 %: of the 1 % costs alone."
        "\nfalse: reported results that are wrong. coverage: intervals that hold the truth. if early: of those that"
        "\nstopped before the cap. cleared: harmless comparisons called negligible."
    )


if __name__ == "__main__":
    main()
