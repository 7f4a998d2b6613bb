"""Runs inside gdb's Python. Answers each line of JSON on the socket that is its standard input with two lines."""

import json
import socket

import gdb

channel = socket.socket(fileno=0).makefile("rw")


def reply(answer: object) -> None:
    print(json.dumps(answer), file=channel, flush=True)


def position() -> tuple:
    """A `rep` instruction stays where it is, and counts down."""
    frame = gdb.newest_frame()
    return frame.pc(), int(frame.read_register("rcx"))


def step_past(here: tuple) -> tuple:
    """On a busy host QEMU can end a step before its instruction, which `continue` would report as one more hit."""
    while (there := position()) == here:
        gdb.execute("stepi", to_string=True)
    return there


def count(addresses: list, free: list, limit: int, start: int, end: int) -> dict:
    """Each address's hits between the marks, until those beyond its `free` ones reach the limit."""
    hits, free_at = dict.fromkeys(addresses, 0), {addresses[place]: each for place, each in enumerate(free)}
    gdb.execute("target remote ./stub")
    mark = gdb.Breakpoint(f"*{start:#x}", internal=True)
    reply("attached")
    gdb.execute("continue")
    mark.delete()
    stops = [gdb.Breakpoint(f"*{address:#x}", internal=True) for address in (end, *addresses)]
    here = position()
    while (address := here[0]) != end and limit > 0:
        if address in hits:
            hits[address] += 1
            limit -= hits[address] > free_at.get(address, 0)
            here = step_past(here)
        else:
            gdb.execute("continue", to_string=True)
            here = position()
    for each in stops:
        each.delete()
    gdb.execute("detach")
    return {"hits": list(hits.values()), "is_cut_short": limit <= 0}


for setting in ("width 0", "confirm off", "breakpoint always-inserted on", "remotetimeout 600"):
    gdb.execute(f"set {setting}")
for request in map(json.loads, channel):
    reply(count(**request))
