"""Why a build failed, in the few lines of its log that say so."""

import re

from patchwatt.errors import InfraError, KernelError
from patchwatt.outcomes import Outcome

MAX_LINES = 8
MAX_WIDTH = 240

_SETUP = "Run scripts/setup, which installs what is missing."
_MACHINE = (
    (r"No space left on device|Disk quota exceeded", "The disk is full. Free some space."),
    (
        r"Killed signal terminated program|internal compiler error: Killed|terminated with signal (9|15)\b"
        r"|^Killed$|\] (Killed|Terminated|Interrupt|Hangup|Error (137|143))$"
        r"|virtual memory exhausted|: out of memory allocating|: Cannot allocate memory|: memory exhausted",
        "The compiler was killed, most likely for lack of memory. Lower the setting build_jobs.",
    ),
    (r": (Input/output error|Read-only file system|Too many open files)$", "The disk or the system failed."),
    (
        r"(?:sh: (?:line )?\d+|^sh|^make(?:\[\d+\])?): [\w+-]+: (?:command not found|not found|No such file)"
        r"|^env: .*No such file|cannot execute 'cc1",
        f"A build tool is missing. {_SETUP}",
    ),
    (
        r"fatal error: (gelf|libelf|openssl/\w+|zlib|sys/types)\.h: No such file|cannot find -l(elf|crypto|z)\b"
        r"|please install libelf",
        f"A library that the kernel's tools need is missing. {_SETUP}",
    ),
    (r"^ccache: error|^docker: |Cannot connect to the Docker daemon", "The build could not start its tools."),
)
_SOURCE_ERROR = r"^\S+:\d+(:\d+)?: (fatal error|error|Error|syntax error|internal compiler error)\b"
# Specific patterns first: the last lines of a parallel make rarely hold the cause.
_KERNEL = (
    _SOURCE_ERROR,
    r"undefined reference to|multiple definition of|relocation truncated|undefined symbol|ld: .*(assert|error)",
    r"^(ERROR|FATAL): |Unsupported relocation type|(error: objtool|objtool: error)|Inconsistent kallsyms",
    r"No rule to make target|recursive dependency detected|^\S+:\d+: (can't open file|\*\*\* )",
    r"(?i)\berror: ",
    r"objtool: ",
    r"\*\*\* ",
)
# What leftovers of other commits, or a power cut, can cause in a warm folder.
_LEFTOVERS = re.compile(
    r"No rule to make target|file format not recognized|file truncated|file not recognized|malformed archive"
    r"|\.cmd:\d+: \*\*\*|input file '.*' is empty",
    re.IGNORECASE,
)


def failure_of(log: str, status: int) -> KernelError | InfraError:
    # gcc quotes source lines, and those may hold any words.
    lines = [line.rstrip() for line in log.splitlines() if not re.match(r"\s*\d* \| ", line)]
    for pattern, advice in _MACHINE:
        if quoted := _quote([line for line in lines if ": #error " not in line], pattern):
            return InfraError(f"{advice}\n{quoted}")
    if status != 2:  # make's own status for a failed rule
        return InfraError(f"make was stopped or could not start (status {status}).\n{_quote(lines[-3:], '.')}")
    quoted = next(filter(None, (_quote(lines, pattern) for pattern in _KERNEL)), _quote(lines[-MAX_LINES:], "."))
    return KernelError(Outcome.DID_NOT_COMPILE, f"The kernel did not compile.\n{quoted}", log)


def may_come_from_leftovers(error: KernelError) -> bool:
    return bool(_LEFTOVERS.search(error.log or ""))


def _quote(lines: list[str], pattern: str) -> str:
    search = re.compile(pattern).search
    found = list(dict.fromkeys(re.sub(r"^(\.\./|\./)+", "", line)[:MAX_WIDTH] for line in lines if search(line)))
    rest = [f"... and {len(found) - MAX_LINES} more"] if len(found) > MAX_LINES else []
    return "\n".join(found[:MAX_LINES] + rest)
