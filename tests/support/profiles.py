"""Execution profiles written by hand, in the plugin's own records."""

import struct

from patchwatt.estimate.profile import Profile, packed


def records(executions, code=b"\x90"):
    return b"".join(struct.pack("<QB15sq", address, len(code), code, count) for address, count in executions.items())


def written(artifacts, executions, *, work=10, startup=None, modules=None, max_work=10**12):
    """`executions` and `startup` are by address. The former are those of the work alone."""
    starting = records(startup or {})
    content = packed([(1, starting), (work + 1, starting + records(executions))], work, max_work, modules or {})
    return Profile(artifacts.path(artifacts.add_bytes(content)))
