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


class Counter(gdb.Breakpoint):
    def __init__(self, address: int, lines: list, tally: Tally) -> None:
        super().__init__(f"*{address:#x}", internal=True)
        self.lines, self.tally = lines, tally

    def stop(self) -> bool:
        for line in self.lines:
            self.tally.add(line)
        return self.tally.left <= 0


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
    stops = [gdb.Breakpoint(f"*{end:#x}", internal=True), *(Counter(*each, tally) for each in lines_at.items())]
    gdb.execute("continue")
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
