"""CPU time and memory of `patchwatt analyze FILE` on a million samples, and on ten times as many.

    python benchmarks/analyze.py [--pairs N] [--format table|json|csv] [--millions M ...]

The file has every column that `export` writes, with time and energy, and one run a boot. Fewer pairs mean more
verdicts to compute and print. The baseline is what no reader can avoid: pandas parsing the same file.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

BENCHMARKS = 7
_ROWS_AT_ONCE = 100_000
_BASELINE = "import pandas, sys; pandas.read_csv(sys.argv[1])"


def write_samples(path: Path, count: int, pairs: int) -> None:
    random = np.random.default_rng(1)
    with path.open("wb") as file:
        for start in range(0, count, _ROWS_AT_ONCE):
            run = np.arange(start, min(start + _ROWS_AT_ONCE, count))
            comparison, benchmark = np.divmod(run // (2 * pairs), BENCHMARKS)
            is_post = run % 2 == 1
            seconds = random.normal(10, 0.1, len(run)) * np.where(is_post & (comparison % 5 == 0), 1.05, 1)
            joules = seconds * random.normal(30, 0.2, len(run))
            alike = {"work": 50_000, "design": "sequential 6-138", "layout": "", "control": False}
            alike |= {"machine": "kvm on desk", "family": "all CVE fixes", "wall_joules": ""}
            columns = {
                "comparison": [f"CVE-2024-{number:06}" for number in comparison.tolist()],
                "benchmark": [f"stress-{number}" for number in benchmark.tolist()],
                "side": np.where(is_post, "post", "pre"),
                "seconds": seconds,
                "joules": joules,
                "boot": [f"{number:08x}-7c1e-4b6a-9f3d-5a2b8c4d6e0f" for number in run.tolist()],
                "block": run // 2 % pairs + 1,
                "setting": [f"kvm on desk (stress-ng 0.15.06, {number:08x})" for number in benchmark.tolist()],
                "core_joules": 0.7 * joules,
                "dram_joules": 0.1 * joules,
            } | {name: pyarrow.repeat(value, len(run)) for name, value in alike.items()}
            pyarrow.csv.write_csv(pyarrow.table(columns), file, pyarrow.csv.WriteOptions(include_header=not start))


def timed(label: str, home: str, *arguments: str) -> float:
    environment = os.environ | {"PATCHWATT_HOME": home}
    with subprocess.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE) as process:
        lines = sum(1 for _ in process.stdout or ())
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed.")
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{label:<28}{seconds:7.1f} CPU s {usage.ru_maxrss * 1024 / 1e6:6.0f} MB {lines:8} lines", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=19, help="pairs of boots for each comparison and benchmark")
    parser.add_argument("--format", default="json")
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10])
    options = parser.parse_args()
    seconds: list[float] = []
    with tempfile.TemporaryDirectory() as home:
        path = Path(home, "samples.csv")
        for millions in options.millions:
            write_samples(path, round(millions * 1e6), options.pairs)
            if not seconds:
                timed(f"baseline: parse {path.stat().st_size / 1e6:.0f} MB", home, "-c", _BASELINE, str(path))
            command = ("-m", "patchwatt", "analyze", str(path), "--format", options.format)
            seconds.append(timed(f"analyze {millions:g} million", home, *command))
    if len(seconds) > 1:
        print(f"The last took {seconds[-1] / seconds[0]:.1f} times as long as the first.")


if __name__ == "__main__":
    main()
