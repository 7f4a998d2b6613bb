"""What the screening benchmark's results say, as far as they go."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from benchmarks.screening.record import Entry
from patchwatt.base.comparison import Outcome

STAGES = ("submit", "screen", "build", "count")
CLEAN_TARGET, INCREMENTAL_TARGET, BULK_TARGET_SECONDS = 100, 10, 30


def summary(results: Entry) -> Iterator[str]:
    yield "Times are CPU seconds of the benchmark and all its children, because wall time depends on other load."
    yield f"Guests are emulated. Setup: {results['setup']}"
    sections = {"tiers": _tiers, "bulk": _bulk, "baselines": _baselines, "recall": _recall}
    for phase, section in sections.items():
        yield ""
        yield from section(results) if phase in results["phases"] else [f"Not finished: {phase}."]


def _entries(results: Entry, phase: str) -> list[Entry]:
    return [results["changes"][name] for name in results["phases"][phase]]


def _compiling(results: Entry) -> list[Entry]:
    return [each for each in _entries(results, "tiers") if each["outcome"] != Outcome.DID_NOT_COMPILE]


def _total(entries: Iterable[Entry], stages: Iterable[str], clock: str = "cpu") -> float:
    return float(sum(each["seconds"][stage][clock] for each in entries for stage in stages if stage in each["seconds"]))


def _per_change(results: Entry) -> float:
    counted = _compiling(results)
    return float(sum(each["cpu"] for each in results["once"].values()) + _total(counted, STAGES)) / len(counted)


def _tiers(results: Entry) -> Iterator[str]:
    drawn, counted = _entries(results, "tiers"), _compiling(results)
    yield f"{'The tiers':<16}{'jobs':>6}{'CPU s':>10}{'a change':>10}{'wall s':>10}"
    for name, each in results["once"].items():
        wall = f"{each['wall']:10.1f}" if "wall" in each else ""
        yield f"{name:<22}{each['cpu']:10.1f}{each['cpu'] / len(counted):10.3f}{wall}"
    for stage in STAGES:
        jobs, cpu = sum(stage in each["seconds"] for each in counted), _total(counted, [stage])
        yield f"{stage:<16}{jobs:6}{cpu:10.1f}{cpu / len(counted):10.3f}{_total(counted, [stage], 'wall'):10.1f}"
    yield f"{_per_change(results):.2f} s a change, for {len(counted)} changes."
    apart = _total(drawn, STAGES) - _total(counted, STAGES)
    yield f"Counted apart: {len(drawn) - len(counted)} that were built and do not compile alone, {apart:.1f} s."
    yield f"Outcomes: {_tally(each['outcome'] for each in drawn)}"
    yield f"Passed on to be built: {_tally(_why_built(each) for each in drawn if 'build' in each['seconds'])}"


def _why_built(entry: Entry) -> str:
    reason = entry["reasons"].get("screen", "")
    if doubt := re.search(r"passed on, because (.*)", reason):
        return re.sub(r"\S*[_/]\S*", "...", doubt[1])
    return "warm on the map" if reason.startswith("Tier 2") else reason.partition(":")[0]


def _tally(names: Iterable[str]) -> str:
    return "; ".join(f"{count} {name}" for name, count in Counter(names).most_common())


def _bulk(results: Entry) -> Iterator[str]:
    yield f"{len(results['phases']['bulk']):,} changes as CVEs, with a warm map, the database's time included:"
    for kind, each in results["bulk"].items():
        yield f"  {each['jobs']:,} {kind} jobs: {each['cpu']:.1f} s, wall {each['wall']:.1f} s"
    yield f"The screen jobs are tiers 1 and 2 (target: under {BULK_TARGET_SECONDS} s)."


def _baselines(results: Entry) -> Iterator[str]:
    share_outside = fmean(
        not is_in_build
        for name, is_in_build in results["in the build"].items()
        if results["changes"][name]["outcome"] != Outcome.DID_NOT_COMPILE
    )
    total: dict[str, float] = defaultdict(float)
    yield "The paper's way, on a random sample from each group, weighted by the group's share:"
    for group, share in (("in the build", 1 - share_outside), ("outside the build", share_outside)):
        timed = [_parts_of(results, name) for name in results["phases"]["baselines"][group]]
        means = {part: fmean(each[part] for each in timed) for part in timed[0]}
        listed = ", ".join(f"{part} {seconds:.1f} s" for part, seconds in means.items())
        yield f"  {group} ({share:.1%}, {len(timed)} timed): {listed}"
        for part, seconds in means.items():
            total[part] += share * seconds
    clean, incremental = 2 * results["once"]["base build"]["cpu"], total["incremental builds"]
    for name, seconds, target in (
        ("With two clean builds", clean + total["guests"], f" (target: {CLEAN_TARGET})"),
        ("With incremental builds", incremental + total["guests"], f" (target: {INCREMENTAL_TARGET})"),
        ("The same, booting nothing without a breakpoint", incremental + total["guests with a breakpoint"], ""),
    ):
        whole = seconds + total["finding breakpoints"]
        yield f"{name}: {whole:.1f} s a change, {whole / _per_change(results):.1f} times the tiers'{target}."
    yield "The cold base build stands for every clean build. All baselines use patchwatt's compiler flags."


def _parts_of(results: Entry, name: str) -> dict[str, float]:
    gdb = results["gdb seconds"][name]
    return {
        "incremental builds": results["builds"][name]["cpu"],
        "finding breakpoints": gdb["breakpoints"]["cpu"],
        "guests": gdb["guests"]["cpu"],
        "guests with a breakpoint": gdb["guests"]["cpu"] if gdb["has breakpoints"] else 0,
    }


def _recall(results: Entry) -> Iterator[str]:
    checked = {name: results["gdb"][name] for name in results["phases"]["recall"]}

    def pairs(key: str) -> set[tuple[str, str]]:
        return {(name, benchmark) for name, found in checked.items() for benchmark in found[key]}

    theirs, ours = pairs("gdb keeps"), pairs("tiers keep")
    dropped = {pair for pair in theirs - ours if not checked[pair[0]]["same machine code"]}
    fixes = sum(name.startswith("CVE-") for name in checked)
    yield f"Recall on {fixes} real fixes and {len(checked) - fixes} drawn changes that are in the build:"
    yield f"gdb keeps {len(theirs)} pairs of change and benchmark, {len(pairs('gdb in doubt'))} of them in doubt."
    yield f"The tiers keep {len(ours)}, of which gdb drops {len(ours - theirs)}."
    yield f"Benchmarks that failed under gdb: {len(pairs('gdb failed'))}."
    yield f"Kept by gdb alone, with identical machine code: {len(theirs - ours - dropped)}."
    yield f"Kept by gdb alone, otherwise: {len(dropped)} (target: none)."
    for name, benchmark in sorted(dropped):
        why = checked[name]["tier 3 reasons"].get(benchmark) or results["changes"][name]["reasons"]
        yield f"  {name}, {benchmark}. gdb: {checked[name]['gdb reasons'][benchmark]}. Tiers: {why}"
    unchecked = [f"{name} ({each['outcome']})" for name, each in results["gdb"].items() if "outcome" in each]
    unchecked += (f"{name} (does not compile alone)" for name in results["do not compile"])
    yield f"Could not be checked: {', '.join(unchecked) or 'none'}."
