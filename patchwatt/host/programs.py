"""The small C programs that a measuring machine runs. They are static, so that one over SSH needs no compiler."""

from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.files import atomically
from patchwatt.hashing import hash_of, hash_of_file
from patchwatt.processes import output_of

_FLAGS = ("-O2", "-Wall", "-Wextra", "-static", "-s")


def compiled(home: Path, name: str) -> Path:
    source = BUNDLE / f"workers/measure/{name}.c"
    program = home / "programs" / f"{name}-{hash_of(hash_of_file(source), _FLAGS)[:16]}"
    if not program.exists():
        with atomically(program) as partial:
            output_of(["gcc", *_FLAGS, "-o", partial, source])
    return program
