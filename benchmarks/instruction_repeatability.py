"""Shows how well each benchmark's instruction count repeats, and what a fix adds to it.

usage: python benchmarks/instruction_repeatability.py BZIMAGE VMLINUX [--fixed BZIMAGE VMLINUX] [--benchmark NAME]...
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from patchwatt.artifacts import Artifacts
from patchwatt.instructions.cost import Records, instruction_cost
from patchwatt.instructions.emulation import why_uncountable
from patchwatt.instructions.record import record_instructions
from patchwatt.instructions.states import START_STATES
from patchwatt.instructions.tally import Tally
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.machine_code import compare_code
from patchwatt.settings import Settings, load_settings
from patchwatt.suite.benchmark import Benchmark
from patchwatt.suite.catalog import select


def stored(artifacts: Artifacts, image: Path, symbols: Path) -> Kernel:
    digest = artifacts.add_file(image)
    return Kernel(digest, digest, artifacts.add_file(symbols), artifacts.add_bytes(b"{}"))


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(settings: Settings, artifacts: Artifacts, kernel: Kernel, benchmark: Benchmark) -> tuple[Records, bool]:
    """Prints a row. Returns the records, and whether every function's count repeated."""
    wanted = [(state, benchmark) for state in START_STATES]
    started = cpu_seconds()
    records = record_instructions(settings, artifacts, kernel, "", wanted)
    again = record_instructions(settings, artifacts, kernel, "", wanted[:1])
    seconds = (cpu_seconds() - started) / (len(wanted) + 1)
    if problem := next((each.problem for each in records.values() if each.problem), None):
        print(f"| {benchmark.name} | failed: {problem} |")
        return records, False
    files = (artifacts.path(each.artifact) for each in records.values() if each.artifact)
    totals = [Tally.from_bytes(file.read_bytes()).total_per_unit for file in files]
    mean, spread = fmean(totals), max(totals) - min(totals)
    is_exact = again.items() <= records.items()
    share = f" ({spread / mean:.2%})" if mean else ""
    cells = (benchmark.name, f"{mean:,.0f} per {benchmark.unit}", "exact" if is_exact else "DIFFERS")
    print("|", " | ".join([*cells, f"{spread:,.1f}{share}", f"{seconds:.1f}"]), "|", flush=True)
    return records, is_exact


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernel", nargs=2, type=Path, help="a bzImage and its vmlinux")
    parser.add_argument("--fixed", nargs=2, type=Path, metavar=("BZIMAGE", "VMLINUX"), help="the kernel with a fix")
    parser.add_argument("--benchmark", action="append", default=[], metavar="NAME", help="default: the quick suite")
    arguments = parser.parse_args()
    settings, benchmarks = load_settings(), select(arguments.benchmark or ["quick"])
    for benchmark in filter(why_uncountable, benchmarks):
        print(f"{benchmark.name} has no count: {why_uncountable(benchmark)}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        artifacts = Artifacts(Path(folder))
        pre = stored(artifacts, *arguments.kernel)
        print("| Benchmark | Kernel instructions | One state twice | Range over states | CPU seconds a boot |")
        print("|---|---|---|---|---|")
        results = {each: measure(settings, artifacts, pre, each) for each in benchmarks if not why_uncountable(each)}
        if arguments.fixed:
            post = stored(artifacts, *arguments.fixed)
            difference = compare_code(artifacts, pre, post, ())
            for benchmark, (before, _) in results.items():
                wanted = [(state, benchmark) for state in START_STATES]
                after = record_instructions(settings, artifacts, post, "", wanted)
                print(instruction_cost(artifacts, difference, benchmark, before, after))
    return 0 if all(is_exact for _, is_exact in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
