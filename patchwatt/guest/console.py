"""Reading a kernel's console: has it died, and which lines say why."""

import re

MAX_LINES = 14
LAST_LINES = 8

_FATAL = re.compile(r"Kernel panic - not syncing|\bOops: |^PANIC: early exception|-- System halted", re.MULTILINE)
_CAUSE = re.compile(
    r"\bBUG: |kernel BUG at|general protection fault|invalid opcode|divide error|VFS: Cannot open root|"
    r"Out of memory|rcu.*detected stall|blocked for more than|^patchwatt-agent: "
)
_PLACE = re.compile(r"\bRIP: 0010:|\bComm: ")
_FRAME = re.compile(r"^ +[\w.]+\+0x[0-9a-f]+/0x")
_TIMESTAMP = re.compile(r"^\[ *\d+\.\d+\] ?")


def shows_death(console: str) -> bool:
    return _FATAL.search(console) is not None


def telling_lines(console: str) -> list[str]:
    """The cause, the panic and the innermost stack frames; failing those, the last lines."""
    lines = [_TIMESTAMP.sub("", line).rstrip()[:200] for line in console.splitlines() if line.strip()]
    causes = [number for number, line in enumerate(lines) if _FATAL.search(line) or _CAUSE.search(line)]
    if not causes:
        return lines[-LAST_LINES:]
    aftermath = [number for number in range(causes[0], len(lines)) if _is_location(lines[number])]
    # Causes go first, so that a long stack never pushes the panic out.
    chosen = [number for number in [*causes, *aftermath] if not lines[number].startswith("---[ end")][:MAX_LINES]
    told = [lines[number] for number in sorted(chosen)] + ([] if shows_death(console) else lines[-3:])
    return list(dict.fromkeys(told))


def explain(sentence: str, console: str) -> str:
    lines = telling_lines(console)
    return "\n".join([sentence, *lines]) if lines else f"{sentence} The console printed nothing."


def _is_location(line: str) -> bool:
    return bool(_PLACE.search(line) or _FRAME.search(line))
