"""CPU time and memory of `patchwatt analyze` on a million samples, and on ten times as many.

    python benchmarks/analyze.py [--pairs N] [--format table|json|csv] [--millions M ...]

The file has every column that `export` writes, with time and energy, and one run a boot. Fewer pairs mean more
verdicts to compute and print. The baseline is what no reader can avoid: pandas parsing the same file.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import pyarrow
import pyarrow.csv

from patchwatt.base.settings import load_settings
from patchwatt.pipeline.context import open_context

BENCHMARKS = 7
_ROWS_AT_ONCE = 100_000
_BASELINE = "import pandas, sys; pandas.read_csv(sys.argv[1])"
_ANALYZE = ("-m", "patchwatt", "analyze", "--format")
_FILL = """
insert into settings (id, label, machine, mode, host_kernel, benchmark_version)
select lpad(n::text, 64, '0'), 'kvm on desk (stress-ng 0.15.06, ' || lpad(n::text, 8, '0') || ')',
       'desk', 'kvm', '6.1', '1'
from generate_series(0, {benchmarks} - 1) n on conflict do nothing;

insert into comparisons (id, name, pre_variant, post_variant, pre_kernel, post_kernel)
select lpad(n::text, 64, '0'), 'option=' || n, add_variant('', repeat('0', 64)),
       add_variant('option=' || n, repeat('0', 64)), repeat('0', 64), repeat('0', 64)
from generate_series(0, {last} / (2 * {pairs} * {benchmarks})) n on conflict do nothing;

insert into samples (id, comparison_id, setting_id, benchmark, side, kernel_id, block, boot, seconds, joules,
                     core_joules, dram_joules, work, design)
select lpad(n::text, 32, '0')::uuid, lpad(comparison::text, 64, '0'), lpad(benchmark::text, 64, '0'),
       'stress-' || benchmark, (array['pre', 'post'])[n % 2 + 1], repeat('0', 64), n / 2 % {pairs} + 1,
       md5(n::text)::uuid, (10 + random() / 3) * (1 + 0.05 * (n % 2 = 1 and comparison % 5 = 0)::int),
       300 + 10 * random(), 200 + random(), 30 + random(), 50000, 'sequential 6-138'
from generate_series({first}, {last}) n,
     lateral (values (n / (2 * {pairs} * {benchmarks}), n / (2 * {pairs}) % {benchmarks})) v (comparison, benchmark);

truncate verdicts, analyses, family_sizes, noise_floors;
vacuum analyze
"""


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


def fill_database(count: int, pairs: int) -> None:
    """Adds samples up to that count, and forgets what was analyzed."""
    with open_context(load_settings()) as context:
        db = context.db
        stored = db.execute("select count(*) from samples").fetchall()[0]["count"]
        sizes = {"first": stored, "last": count - 1, "pairs": pairs, "benchmarks": BENCHMARKS}
        # Checking each row's foreign keys would take longer than all that is timed.
        db.execute("set session_replication_role = replica")
        for statement in _FILL.format(**sizes).split(";"):
            db.execute(statement)


def server_seconds(home: str) -> float:
    """Of the home's PostgreSQL, if it has one. A connection's time counts once the server has reaped it."""
    if not (pid_files := list(Path(home).glob("*/postgres/postmaster.pid"))):
        return 0
    time.sleep(2)
    server = psutil.Process(int(pid_files[0].read_text().split()[0]))
    return float(sum(sum(each.cpu_times()[:4]) for each in (server, *server.children())))


def timed(label: str, home: str, *arguments: str) -> float:
    before = server_seconds(home)
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        lines = sum(1 for _ in process.stdout or ())
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed.")
    in_server = server_seconds(home) - before
    seconds = usage.ru_utime + usage.ru_stime + in_server
    figures = f"{seconds:7.1f} CPU s {usage.ru_maxrss * 1024 / 1e6:6.0f} MB {lines:8} lines"
    print(f"{label:<28}{figures}{f', {in_server:.1f} s of it in the server' if in_server else ''}", flush=True)
    return seconds


def of_file(home: str, options: argparse.Namespace) -> Iterator[float]:
    path = Path(home, "samples.csv")
    for millions in options.millions:
        write_samples(path, round(millions * 1e6), options.pairs)
        if millions == options.millions[0]:
            timed(f"baseline: parse {path.stat().st_size / 1e6:.0f} MB", home, "-c", _BASELINE, str(path))
        yield timed(f"analyze {millions:g} million", home, *_ANALYZE, options.format, str(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=19, help="pairs of boots for each comparison and benchmark")
    parser.add_argument("--format", default="json")
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["PATCHWATT_HOME"] = home
        os.environ.pop("PATCHWATT_DATABASE_URL", None)
        seconds = list(of_file(home, options))
    if len(seconds) > 1:
        print(f"The last took {seconds[-1] / seconds[0]:.1f} times as long as the first.")


if __name__ == "__main__":
    main()
