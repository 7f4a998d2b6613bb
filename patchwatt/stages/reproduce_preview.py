"""The machine time of a profile's study. A prediction, made without a download, a build or a boot."""

from collections.abc import Iterator
from dataclasses import dataclass

from patchwatt.mitigations.cells import cells_for
from patchwatt.profiles import Profile
from patchwatt.stages import backfill
from patchwatt.stages.context import Context
from patchwatt.stages.estimate import likely_mode, seconds_of_a_boot
from patchwatt.stages.reproduce import for_the_sweep
from patchwatt.study import published

BUILD_CPU_SECONDS = 20 * 60
"""Of a cold build with the paper's config."""
PASSES_ON_SKYLAKE = 11


@dataclass(frozen=True)
class Part:
    part: str
    basis: str
    least_seconds: int
    most_seconds: int


def parts_of(context: Context, profile: Profile) -> list[Part]:
    return [*_sweep(for_the_sweep(context, profile), profile), *_fixes(context, profile), *_cases(context, profile)]


def _sweep(context: Context, profile: Profile) -> Iterator[Part]:
    if profile.sweep_ref:
        names, comparisons = _benchmarks(context), len(cells_for([], []))
        seconds = _building(context, 1) + comparisons * _measuring(context, names)
        basis = f"{comparisons} comparisons of {len(names)} benchmarks, {context.settings.runs} runs, if all apply"
        yield Part(f"sweep of {profile.sweep_ref}", basis, seconds, seconds)


def _fixes(context: Context, profile: Profile) -> Iterator[Part]:
    if not profile.versions:
        return
    found, theirs = backfill.preview(context, profile.versions), published.FUNNEL["mapped to a fix"]
    is_read = not found.warnings
    fixes, names = found.fixes_to_compare if is_read else theirs, _benchmarks(context)
    kept = round(fixes * published.FUNNEL["measured"] / theirs)
    whose = "left in the feeds" if is_read else "as in the paper"
    yield Part(
        f"building {profile.versions}",
        f"{fixes} fixes {whose}; a cold build for each one kept, or for each one",
        _building(context, kept),
        _building(context, fixes),
    )
    yield Part(
        "measuring the fixes",
        f"{kept} kept, the paper's share; 1 to {len(names)} benchmarks each, {context.settings.runs} runs",
        kept * _measuring(context, names[:1]),
        kept * _measuring(context, names),
    )


def _cases(context: Context, profile: Profile) -> Iterator[Part]:
    if not (cases := list(profile.cases.values())):
        return
    count, runs = len(cases), context.settings.runs
    basis = f"{count} fixes; one or both sides built cold"
    yield Part("building", basis, _building(context, count), _building(context, 2 * count))
    timed = sum(_measuring(context, names) for names in cases)
    yield Part("measuring", f"{sum(map(len, cases))} pairs of fix and benchmark, {runs} runs", timed, timed)
    if context.settings.counters == "always" and likely_mode(context) != "emulated":
        counted = sum(_measuring(context, names * PASSES_ON_SKYLAKE) for names in cases)
        yield Part("counters", f"the same in {PASSES_ON_SKYLAKE} passes, as on the paper's CPU", counted, counted)


def _benchmarks(context: Context) -> list[str]:
    return [each.name for each in context.benchmarks(context.settings.benchmarks)]


def _building(context: Context, kernels: int) -> int:
    return round(kernels * BUILD_CPU_SECONDS / context.settings.build_jobs)


def _measuring(context: Context, names: list[str]) -> int:
    return round(2 * (context.settings.runs or 0) * seconds_of_a_boot(context, names))
