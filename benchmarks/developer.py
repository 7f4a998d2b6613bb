"""How long a developer waits: for `--help`, and for the counts that `compare --patch` prints before it measures.

    python benchmarks/developer.py --tree DIR --pre REF PATCH...

It uses your home, so compare something else on REF first, and give patches that are new to it. The baseline is the
same command again, when the kernel and those counts are stored.
"""

import argparse
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

PATCHWATT = str(Path(sys.executable).with_name("patchwatt"))


def seconds_of(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def until_counted(sides: list[str]) -> tuple[float, int]:
    """The seconds, and how many benchmarks are selected."""
    start = time.perf_counter()
    command = ["env", "--default-signal=INT", PATCHWATT, "compare", *sides]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        if not process.stdout.readline():
            sys.exit(f"compare ended with status {process.wait()}, and printed nothing.")
        seconds = time.perf_counter() - start
        process.send_signal(signal.SIGINT)
        return seconds, process.stdout.read().count(" yes ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tree", required=True)
    parser.add_argument("--pre", required=True)
    parser.add_argument("patches", nargs="+", metavar="PATCH")
    given = parser.parse_args()

    for label, command in (("Baseline: Python", (sys.executable, "-c", "")), ("--help", (PATCHWATT, "--help"))):
        print(f"{label}: {statistics.median(seconds_of(*command) for _ in range(11)):.2f} s", flush=True)
    for patch in given.patches:
        sides = ["--tree", given.tree, "--pre", given.pre, "--patch", patch]
        (new, kept), (again, _) = until_counted(sides), until_counted(sides)
        print(f"{patch}: {new:.0f} s, with {kept} benchmarks selected. Baseline: {again:.0f} s", flush=True)


if __name__ == "__main__":
    main()
