"""Checks of the estimates on real Linux. Each runs the product's own commands in your home, and so keeps its builds."""

import argparse
import difflib
import json
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from patchwatt.base.processes import output_of


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tree", required=True, metavar="DIR", help="a Linux 6.1 clone, such as the demo's")
    parser.add_argument("--ref", default="base", help="default: base, the demo's Linux 6.1.170")
    return parser


def patchwatt(command: str, *words: str, patch: str | None = None) -> Any:
    """The JSON of a command that times nothing. A gate's exit status is in there too."""
    line = [sys.executable, "-m", "patchwatt", command, "--measure", "never", "--format", "json", *words]
    done = subprocess.run(
        [*line, *["--patch", "-"] * bool(patch)], input=patch or "", stdout=subprocess.PIPE, text=True
    )
    if not done.stdout:
        sys.exit(f"patchwatt {command} ended with status {done.returncode}.")
    return json.loads(done.stdout)


def patch_of(given: argparse.Namespace, path: str, insertions: Mapping[str, str]) -> str:
    """Each text goes before the first place where its key stands."""
    old = new = output_of(["git", "-C", given.tree, "show", f"{given.ref}:{path}"])
    for place, text in insertions.items():
        if place not in new:
            sys.exit(f"{path} at {given.ref} lacks {place!r}.")
        new = new.replace(place, text + place, 1)
    return "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}"))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    row(*names)
    print("|" + "---|" * len(names))


def figures(estimate: Mapping[str, Any]) -> str:
    if estimate["problem"]:
        return str(estimate["problem"])
    return "{overhead_pct:+.2g} ({low_pct:+.2g} to {high_pct:+.2g})".format_map(estimate)
