"""How long a developer waits: for `--help`, and for the final answer of `compare --patch` on a machine without KVM.

    python benchmarks/developer.py --tree DIR --pre REF PATCH...

It uses your home, so compare something else on REF first, and give patches that are new to it. The baseline is the
same command again, when all is stored.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

PATCHWATT = str(Path(sys.executable).with_name("patchwatt"))


def timed(*command: str) -> tuple[float, bytes]:
    start = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - start, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tree", required=True)
    parser.add_argument("--pre", required=True)
    parser.add_argument("patches", nargs="+", metavar="PATCH")
    given = parser.parse_args()

    for label, command in (("Baseline: Python", (sys.executable, "-c", "")), ("--help", (PATCHWATT, "--help"))):
        print(f"{label}: {statistics.median(timed(*command)[0] for _ in range(11)):.2f} s", flush=True)
    for patch in given.patches:
        words = ("--tree", given.tree, "--pre", given.pre, "--patch", patch, "--measure", "never", "--format", "json")
        (new, output), (again, _) = (timed(PATCHWATT, "compare", *words) for _ in range(2))
        estimated = len(json.loads(output)["estimates"])
        print(f"{patch}: {new:.0f} s, with {estimated} benchmarks estimated. Baseline: {again:.0f} s", flush=True)


if __name__ == "__main__":
    main()
