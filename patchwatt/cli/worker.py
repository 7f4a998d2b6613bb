"""`worker`."""

from enum import StrEnum
from typing import Annotated

import typer


class Role(StrEnum):
    BUILD = "build"
    PREFILTER = "prefilter"
    MEASURE = "measure"


def worker(
    role: Annotated[Role | None, typer.Argument(case_sensitive=False, help="The queue to serve.")] = None,
    invite: Annotated[
        bool, typer.Option("--invite", help="On the stack's machine: print the settings that a worker needs.")
    ] = False,
) -> None:
    """Join a stack that runs on another machine, and work for it until stopped."""
    from patchwatt.cli.output import say
    from patchwatt.errors import UsageError
    from patchwatt.settings import load_settings
    from patchwatt.stack.invitation import invitation
    from patchwatt.stack.joining import join

    if invite:
        say(invitation(load_settings()))
    elif role:
        join(load_settings(), role.value)
    else:
        raise UsageError(f"Name a role ({', '.join(Role)}), or give --invite on the stack's machine.")
