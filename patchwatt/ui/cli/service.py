"""`worker` and `service`. A health check runs them all the time, so this module imports little."""

import logging
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from patchwatt.base.errors import UsageError
from patchwatt.base.files import BUNDLE
from patchwatt.base.formats import LogFormatter
from patchwatt.base.settings import load_settings
from patchwatt.deploy.stack import joining
from patchwatt.deploy.stack.local import invitation
from patchwatt.deploy.stack.services import DEFAULT_QUEUE
from patchwatt.ui.cli.output import say

Check = Annotated[bool, typer.Option("--check", help="Start nothing, and exit with 0 if it is running well here.")]
Bundle = Annotated[Path, typer.Option(hidden=True)]
Role = Literal["builder", "build", "prefilter", "measure"]
Name = Literal["migrate", "api-server", "scheduler", "dag-processor", "worker-control", "keeper"]


def worker(
    role: Annotated[
        Role | None, typer.Argument(case_sensitive=False, help="The queue to serve. A builder serves two.")
    ] = None,
    invite: Annotated[
        bool, typer.Option("--invite", help="On a local stack's machine: print the settings that a worker needs.")
    ] = False,
    check: Check = False,
    bundle: Bundle = BUNDLE,
) -> None:
    """Join a stack or a deployment, and work for it until stopped."""
    if invite:
        say(*invitation(load_settings()).splitlines())
    elif not role:
        raise UsageError(f"Name a role ({', '.join(get_args(Role))}), or give --invite on the stack's machine.")
    elif check:
        for queue in joining.BUILDER_QUEUES if role == "builder" else [role]:
            joining.check(load_settings(), f"worker-{queue}")
    elif role == "builder":
        joining.join_as_builder(bundle)
    else:
        joining.join(load_settings(), role, bundle)


def service(
    name: Annotated[Name, typer.Argument(case_sensitive=False, help="`migrate` ends; the others run until stopped.")],
    check: Check = False,
    bundle: Bundle = BUNDLE,
) -> None:
    """Run one part of a deployment's control plane."""
    settings = load_settings()
    if check:
        joining.check(settings, name)
    elif name == "migrate":
        joining.set_up(settings, bundle)
    elif name == "keeper":
        from patchwatt.deploy.upkeep import keep_going

        handler = logging.StreamHandler()
        handler.setFormatter(LogFormatter("%(asctime)s %(message)s"))
        logging.basicConfig(handlers=[handler])
        logging.getLogger("patchwatt").setLevel(logging.INFO)
        joining.await_set_up(settings)
        keep_going(settings)
    elif name == "worker-control":
        joining.join(settings, DEFAULT_QUEUE, bundle)
    else:
        joining.serve(settings, name, bundle)
