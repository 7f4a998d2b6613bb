"""The estimates for Skylake beside the paper's measurements, for each of its options and stress-ng benchmarks.

    python -m benchmarks.estimates.paper --tree DIR [--option NAME]...

No price is fitted to these figures. The baseline is the raw instruction count. The paper gives no figure for a cell
that was not significant, so such cells rank as 0, and the correlation without them stands beside that.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.estimates import header, parser_for, patchwatt, row
from patchwatt.analysis.papers.published import mitigation_overheads
from patchwatt.guest.suite.catalog import select

LARGE_PCT = 5
LEAST_CORRELATION, MOST_FACTOR, LEAST_INSIDE = 0.85, 1.5, 0.8


def cells_of(sweep: Any) -> Iterator[dict[str, Any]]:
    for option in sweep["options"]:
        usable = [each for each in option["estimates"] if not each["problem"]]
        if not usable:
            print(f"{option['option']}: {option['outcome']}. {(option['reason'] or '').partition(chr(10))[0]}")
        yield from ({"option": option["option"], **each} for each in usable)


def scores(cells: pd.DataFrame, column: str) -> tuple[float, float, float]:
    """Rank correlation with and without the insignificant cells, and the median factor on the large ones."""
    paper, large = cells["runtime_pct"], cells[cells["runtime_pct"] >= LARGE_PCT]
    ratios = large[column].clip(lower=1e-3) / large["runtime_pct"]
    with_all, significant = (cells[column].corr(each, method="spearman") for each in (paper.fillna(0), paper))
    return with_all, significant, float(np.exp(np.abs(np.log(ratios)).median()))


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--option", action="append", default=[], metavar="NAME", help="default: the paper's 20")
    given = parser.parse_args()
    names = {each.name: str(each.paper_name) for each in select(["paper"]) if each.stressor}
    words = [f"--benchmark={name}" for name in names] + [f"--option={name}" for name in given.option]
    sweep = patchwatt("sweep", "--tree", given.tree, "--ref", given.ref, "--config=paper", "--model=skylake", *words)
    cells = pd.DataFrame(cells_of(sweep)).replace({"benchmark": names}).merge(mitigation_overheads())
    cells["count_pct"] = 100 * cells["instructions_added"] / cells["instructions_pre"]

    print(
        "\nRuntime overhead in per cent: the paper's measurement / the estimate. * is not significant, ? not priced.\n"
    )
    options = list(dict.fromkeys(cells["option"]))
    paper = cells["runtime_pct"].map(lambda each: "*" if pd.isna(each) else f"{each:g}")
    ours = cells["overhead_pct"].map(lambda each: f"{each:z.0f}" if abs(each) >= 10 else f"{each:z.1f}")
    cells["text"] = paper + " / " + ours + cells["unpriced"].map(lambda each: "?" * bool(each))
    header("Benchmark", *(f"`{name}`" for name in options))
    for benchmark, texts in cells.pivot(index="benchmark", columns="option", values="text")[options].iterrows():
        row(benchmark, *texts.fillna(""))

    large = cells[cells["runtime_pct"] >= LARGE_PCT]
    is_inside = large["runtime_pct"].between(large["low_pct"], large["high_pct"])
    print(f"\n{len(cells)} cells, {len(large)} of them at {LARGE_PCT} % or more in the paper.\n")
    header("", "Rank correlation", "Of significant cells", "Median factor", "Inside the range")
    correlation, significant, factor = scores(cells, "overhead_pct")
    row("Estimate", f"{correlation:.2f}", f"{significant:.2f}", f"{factor:.2f}", f"{is_inside.mean():.0%}")
    row("Instruction count (baseline)", *(f"{each:.2f}" for each in scores(cells, "count_pct")), "")
    row("Target", LEAST_CORRELATION, "", MOST_FACTOR, f"{LEAST_INSIDE:.0%}")
    for option, own in large.groupby("option", sort=False):
        ratio = (own["overhead_pct"] / own["runtime_pct"]).median()
        inside = f"{is_inside[own.index].sum()} of {len(own)} lie inside the range"
        print(f"{option}: the median estimate is {ratio:.2f} of the paper's, and {inside}.")
    return int(correlation < LEAST_CORRELATION or factor > MOST_FACTOR or is_inside.mean() < LEAST_INSIDE)


if __name__ == "__main__":
    sys.exit(main())
