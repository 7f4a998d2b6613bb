"""Runs inside gdb's Python. Answers each line of JSON on the socket that is its standard input with one or two lines.

Requests come as data, so no file name is ever part of a gdb command.
"""

from __future__ import annotations

import json
import posixpath
import re
import socket

import gdb

LOCATION = re.compile(r"(0x[0-9a-f]+) .*? at (.+):(\d+)(?: inf \d+)?$", re.MULTILINE)
channel = socket.socket(fileno=0).makefile("rw")


def reply(answer: dict) -> None:
    print(json.dumps(answer), file=channel, flush=True)


def locate(path: str, lines: list) -> list:
    """The addresses of each line that has code of its own."""
    if not is_known(path):
        return []
    found = []
    for line in lines:
        trial = gdb.Breakpoint(source=path, line=line)
        # gdb slides to the next line with code, and takes arch/x86/kernel/signal.c for kernel/signal.c as well.
        listing = gdb.execute(f"info breakpoints {trial.number}", to_string=True)
        addresses = [
            int(address, 16)
            for address, file, landed in LOCATION.findall(listing)
            if (posixpath.normpath(file), int(landed)) == (path, line)
        ]
        trial.delete()
        if addresses:
            found.append([line, addresses])
    return found


def is_known(path: str) -> bool:
    first = gdb.Breakpoint(source=path, line=1)
    known = not first.pending
    first.delete()
    return known


class Tally:
    def __init__(self, allowances: list, limit: int) -> None:
        self.hits = [0] * len(allowances)
        self.allowances, self.left = allowances, limit

    def add(self, line: int) -> None:
        self.hits[line] += 1
        self.left -= self.hits[line] > self.allowances[line]


def position() -> tuple:
    """A `rep` instruction stays where it is, and counts down."""
    frame = gdb.newest_frame()
    return frame.pc(), int(frame.read_register("rcx"))


def step_past(here: tuple) -> tuple:
    """On a busy host QEMU can end a step before its instruction, which `continue` would report as one more hit."""
    while (there := position()) == here:
        gdb.execute("stepi", to_string=True)
    return there


def count(addresses: list, allowances: list, limit: int, start: int, end: int) -> dict:
    """Each line's hits between the marks, until those beyond the lines' allowances reach the limit."""
    tally, lines_at = Tally(allowances, limit), {}
    for line, places in enumerate(addresses):
        for address in places:
            lines_at.setdefault(address, []).append(line)
    gdb.execute("target remote ./stub")
    mark = gdb.Breakpoint(f"*{start:#x}", internal=True)
    reply({"answer": "attached"})
    gdb.execute("continue")
    mark.delete()
    stops = [gdb.Breakpoint(f"*{address:#x}", internal=True) for address in (end, *lines_at)]
    here = position()
    while here[0] != end and tally.left > 0:
        if here[0] in lines_at:
            for line in lines_at[here[0]]:
                tally.add(line)
            here = step_past(here)
        else:
            gdb.execute("continue", to_string=True)
            here = position()
    for each in stops:
        each.delete()
    gdb.execute("detach")
    return {"hits": tally.hits, "is_cut_short": tally.left <= 0}


for setting in ("width 0", "confirm off", "breakpoint always-inserted on", "remotetimeout 600"):
    gdb.execute(f"set {setting}")
for request in map(json.loads, channel):
    try:
        reply({"answer": {"locate": locate, "count": count}[request.pop("do")](**request)})
    except gdb.error as error:
        reply({"error": str(error)})
