"""Whether the twelve real fixes of the demo's history are decided, on each benchmark that executes them.

    python -m benchmarks.estimates.fixes --tree HOME/demo/history/linux.git

Each is applied to the same base, so that they share its profiles. The baseline is the verdict on the whole kernel's
instruction count.
"""

import csv
import sys
from collections import Counter
from pathlib import Path

from benchmarks.estimates import figures, header, parser_for, patchwatt, row
from patchwatt.base.processes import output_of

LEAST_DECIDED = 0.9


def main() -> int:
    given, verdicts, by_counts = parser_for(__doc__).parse_args(), Counter[str](), 0
    header("Fix", "Outcome", "Verdicts", "Largest, %", "Cycles")
    for fix in csv.DictReader(Path(given.tree).with_name("fixes.csv").read_text().splitlines()):
        patch = output_of(["git", "-C", given.tree, "format-patch", "-1", "--stdout", fix["commit"]])
        result = patchwatt("compare", "--tree", given.tree, "--pre", given.ref, patch=patch)
        own = Counter(each["verdict"] for each in result["estimates"])
        counted = (each["instructions"] or {} for each in result["benchmarks"])
        by_counts += sum((each.get("whole") or {}).get("verdict") in ("more", "fewer") for each in counted)
        verdicts += own
        counts = ", ".join(f"{count} {verdict}" for verdict, count in own.most_common())
        if largest := max(result["estimates"], key=lambda each: abs(each["overhead_pct"] or 0), default=None):
            cycles = f"{largest['cycles_added'] or 0:+.2g} per {largest['unit']}"
            row(fix["cve"], result["outcome"], counts, f"{largest['benchmark']}: {figures(largest)}", cycles)
        else:
            row(fix["cve"], result["outcome"], "", "", "")
    pairs, decided = verdicts.total(), verdicts.total() - verdicts["inconclusive"]
    print(f"\nDecided: {decided} of {pairs} pairs of fix and benchmark. Baseline: {by_counts}.")
    return int(decided < LEAST_DECIDED * pairs)


if __name__ == "__main__":
    sys.exit(main())
