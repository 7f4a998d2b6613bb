"""The benchmarks that `workers/guest/benchmarks.toml` declares."""

import difflib
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.errors import UsageError
from patchwatt.guest import stress_ng
from patchwatt.guest.protocol import Result
from patchwatt.hashing import hash_of


@dataclass(frozen=True)
class Run:
    work: int | None
    """The units done, if the benchmark said."""
    problem: str | None
    """Why the run must stay out of the statistics."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    description: str
    stressor: str
    work: int
    unit: str
    options: tuple[str, ...] = ()

    @property
    def version(self) -> str:
        """Changes with what is run. The tool's own version is part of the image's id."""
        return hash_of(self.command(self.work))[:12]

    def command(self, work: int) -> list[str]:
        return stress_ng.command(self.stressor, work, self.options)

    def verify(self, result: Result, work: int) -> Run:
        done = stress_ng.work_done(self.stressor, result.report)
        return Run(done, stress_ng.problem(result, done, work))


def load_benchmarks() -> dict[str, Benchmark]:
    table = tomllib.loads((BUNDLE / "workers/guest/benchmarks.toml").read_text())
    return {
        name: Benchmark(name, **entry | {"options": tuple(entry.get("options", ()))}) for name, entry in table.items()
    }


def select(names: Iterable[str], workloads: Iterable[Path] = ()) -> list[Benchmark]:
    """The named benchmarks, each once; all of them if none is named."""
    known = load_benchmarks()
    wanted = dict.fromkeys(name.strip().lower() for name in names if name.strip())
    for name in wanted:
        if name not in known:
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
            raise UsageError(f"There is no benchmark {name!r}.{hint} The benchmarks are {', '.join(known)}.")
    return [known[name] for name in wanted or known]
