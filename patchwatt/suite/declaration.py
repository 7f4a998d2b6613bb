"""From a table of TOML to a benchmark. Built-in benchmarks and users' workloads are declared alike."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from patchwatt.errors import UsageError
from patchwatt.suite import stress_ng
from patchwatt.suite.benchmark import MAX_WORK, WORK, Benchmark
from patchwatt.suite.files import files_named, programs_named
from patchwatt.suite.keys import MistakeError, read_keys
from patchwatt.toml_file import read_toml

_COMMANDS = ("command", "setup", "server", "check")
_MISSPELLED_WORK = re.compile(r"\$\{work\}|\{\{work\}\}|(?!\{work\})(?i:\{\s*work\s*\})")


def read_workload(file: Path) -> Benchmark:
    table = read_toml(file, "workload")
    if not any(key.lower() == "name" for key in table):
        table["name"] = re.sub(r"\W+", "-", file.stem, flags=re.ASCII).strip("-_")[:40]
    return declared(table, file)


def declared(table: Mapping[str, object], file: Path, **about: Any) -> Benchmark:
    """`about` holds what only a built-in benchmark has, such as its suites."""
    try:
        values = read_keys(table)
        _require_whole(values)
        _require_one_way_to_count(values)
        return Benchmark(**_fields(values, file.absolute().parent), **about)
    except MistakeError as mistake:
        raise UsageError(f"{file}: {mistake}") from None


def _require_whole(values: Mapping[str, Any]) -> None:
    if "refused" in values:
        raise MistakeError("refused", values["refused"])
    missing = {
        "name": 'Add a line such as name = "my-shop".',
        "stressor" if "stressor" in values else "command": f'Add a line such as command = "my-tool --count {WORK}".',
        "unit": 'Say what one unit of work is, as in unit = "request".',
    }
    if not values.get("fixed_time"):
        missing["work"] = "Add the units that take about a second under emulation, as in work = 1000."
    if "server" in values:
        missing["port"] = "Add the TCP port on 127.0.0.1 that opens when the server is ready, as in port = 8080."
    if "port" in values:
        missing["server"] = "Add the command that listens on the port, or remove `port`."
    for key, advice in missing.items():
        if key not in values:
            raise MistakeError(key, f"it is missing. {advice}")
    for key in _COMMANDS:
        if wrong := _MISSPELLED_WORK.search(" ".join(values.get(key, ()))):
            raise MistakeError(key, f"it has {wrong[0]}. Did you mean {WORK}?")


def _require_one_way_to_count(values: Mapping[str, Any]) -> None:
    def refuse(keys: tuple[str, ...], reason: str) -> None:
        if key := next((key for key in keys if values.get(key)), None):
            raise MistakeError(key, f"{reason} Remove one of the two.")

    if "stressor" in values:
        refuse(("command", "done", "check", "repeat", "fixed_time"), "with `stressor`, stress-ng runs and counts.")
        return
    if "options" in values:
        raise MistakeError("options", "they are for a `stressor`. Write them in `command`.")
    takes_work = WORK in " ".join(values["command"])
    if values.get("fixed_time"):
        refuse(("repeat", "work", "max_work"), "with `fixed_time`, the command runs once and does what work it can.")
    if takes_work and (key := next((key for key in ("repeat", "fixed_time") if values.get(key)), None)):
        raise MistakeError(key, f"the command has {WORK}, so it does all the work in one go. Remove one of the two.")
    if not (takes_work or values.get("repeat") or values.get("fixed_time")):
        advice = f"Put {WORK} where it takes its count, or add repeat = true to run it `work` times."
        raise MistakeError("command", f"it is not told how much to do. {advice}")
    if values.get("repeat") and "check" not in values:
        refuse(("done",), "with `repeat`, each exit with status 0 counts as one unit.")
    if "done" not in values and not values.get("repeat"):
        advice = r"Add a pattern that finds the units done in the output, as in done = '(\d+) requests completed'."
        raise MistakeError("done", f"it is missing, and a run that is not verified is not measured. {advice}")


def _fields(values: dict[str, Any], beside: Path) -> dict[str, Any]:
    is_stressor, is_unprivileged = "stressor" in values, values.get("unprivileged", False)
    limit = 1 if values.get("fixed_time") else stress_ng.MAX_WORK if is_stressor else MAX_WORK
    work, max_work = values.get("work", 1), min(values.get("max_work", limit), limit)
    if work > max_work:
        raise MistakeError("work", f"it is above the most that can be asked, {max_work}. Lower it.")
    packages = [*values.get("packages", ()), *[stress_ng.PACKAGE] * is_stressor, *["util-linux"] * is_unprivileged]
    needs = [*["ipv4"] * ("server" in values), *["users"] * is_unprivileged, *values.get("needs", ())]
    return {key: value for key, value in values.items() if key != "command"} | {
        "description": values.get("description", ""),
        "argv": values.get("command", ()),
        "work": work,
        "max_work": max_work,
        "packages": tuple(sorted(set(packages))),
        "needs": tuple(dict.fromkeys(needs)),
        "files": files_named(values.get("files", ()), beside),
        "programs": programs_named(values.get("programs", ()), beside),
    }
