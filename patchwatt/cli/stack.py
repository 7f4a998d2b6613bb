"""`up`, `down`, `status`, `worker` and `service`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from patchwatt.bundle import BUNDLE
from patchwatt.cli.options import Format, FormatOption
from patchwatt.cli.output import Facts, duration, print_table, say, tell, write_csv, write_json
from patchwatt.cli.session import session
from patchwatt.errors import UsageError
from patchwatt.formats import LogFormatter

Check = Annotated[bool, typer.Option("--check", help="Start nothing, and exit with 0 if it is running well here.")]
Bundle = Annotated[Path, typer.Option(hidden=True)]


def up() -> None:
    """Start PostgreSQL, Redis, Airflow and the workers, on loopback."""
    from patchwatt.stack import lifecycle

    with session() as (context, display):
        access = lifecycle.up(context.settings, display)
    say(f"Airflow:  {access.url}", f"User:     {access.user}", f"Password: {access.password}")


def down() -> None:
    """Stop everything that patchwatt started. Results stay, and unfinished work goes on later."""
    from patchwatt.settings import Settings
    from patchwatt.stack import lifecycle

    # Only the home matters, so a mistake in the settings cannot keep the stack running.
    lifecycle.down(Settings())
    tell("Stopped.")


def status(form: FormatOption = Format.TABLE) -> None:
    """Show the stack, the funnel, the queue and the time left."""
    from patchwatt.settings import load_settings
    from patchwatt.stack import lifecycle
    from patchwatt.stages.context import open_context
    from patchwatt.stages.evidence import overview

    with open_context(load_settings()) as context:
        stack = lifecycle.state(context.settings)
        facts = {"stack": {"up": stack.is_up, "url": stack.access and stack.access.url, "services": stack.services}}
        facts |= overview(context)
    if form is Format.JSON:
        write_json(facts)
    elif form is Format.CSV:
        write_csv(facts["funnel"], ["outcome", "cves"])
    else:
        print_status(facts)


def print_status(facts: Facts) -> None:
    stack = facts["stack"]
    stopped = [name for name, is_running in stack["services"].items() if not is_running]
    if stack["up"]:
        say(f"Stack: up at {stack['url']} (`patchwatt up` prints the login)")
    elif facts["workers"] and not stack["url"]:
        say("Stack: up on another machine")
    elif 0 < len(stopped) < len(stack["services"]) - 1:
        say(f"Stack: {', '.join(stopped)} stopped. `patchwatt up` starts them again.")
    else:
        say("Stack: down")
    if facts["workers"]:
        say(f"Workers: {', '.join(f'{count} {queue}' for queue, count in facts['workers'].items())}")
    for feed in facts["feeds"]:
        state = f"FAILED: {feed['error']}" if feed["error"] else f"{feed['records']} records"
        say(f"Feed {feed['source']}: {state}")
    say(f"CVEs: {facts['known']} known, {sum(row['cves'] for row in facts['funnel'])} asked for")
    for table, columns in (
        ("funnel", ["outcome", "cves"]),
        ("backfills", ["versions", "branch", "state", "cves", "pending"]),
    ):
        if facts[table]:
            say()
            print_table(facts[table], columns)
    say()
    for cves in facts["paused_runs"]:
        say(f"Paused until you repeat it: patchwatt run {cves}")
    for machine in facts["machines"]:
        say(f"Machine {machine['name']}: {machine['mode']}, energy {machine['energy_source'] or 'not measured'}")
        if machine["paused_reason"]:
            say(f"  PAUSED until `patchwatt doctor --resume`: {machine['paused_reason']}")
    if checked := facts["audits"]["checked"]:
        kept = ", ".join(facts["audits"]["kept"]) or "none"
        say(f"Of {checked} drops by tier 2 that were audited, tier 3 kept: {kept}")
    if facts["queue"]:
        queue = ", ".join(f"{count} {kind}" for kind, count in facts["queue"].items())
        say(f"Queue: {queue}; an estimated {duration(facts['estimated_seconds_left'])} of machine time left")
    else:
        say("Queue: empty")
    for job in facts["running"]:
        steps = f", {job['steps_done']} of {job['steps']}" if job["steps"] else ""
        activity = f"{job['activity'] or job['kind']}{steps}"
        say(f"Running for {duration(job['seconds'])} on {job['worker']}: {job['name']}, {activity}")


class Role(StrEnum):
    BUILDER = "builder"
    BUILD = "build"
    PREFILTER = "prefilter"
    MEASURE = "measure"


class Name(StrEnum):
    MIGRATE = "migrate"
    API_SERVER = "api-server"
    SCHEDULER = "scheduler"
    DAG_PROCESSOR = "dag-processor"
    WORKER_CONTROL = "worker-control"
    UPKEEP = "keeper"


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
    from patchwatt.settings import load_settings
    from patchwatt.stack import joining
    from patchwatt.stack.local import invitation

    if invite:
        say(*invitation(load_settings()).splitlines())
    elif not role:
        raise UsageError(f"Name a role ({', '.join(Role)}), or give --invite on the stack's machine.")
    elif check:
        for queue in joining.BUILDER_QUEUES if role is Role.BUILDER else [role]:
            joining.check(load_settings(), f"worker-{queue}")
    elif role is Role.BUILDER:
        joining.join_as_builder(bundle)
    else:
        joining.join(load_settings(), role.value, bundle)


def service(
    name: Annotated[Name, typer.Argument(case_sensitive=False, help="`migrate` ends; the others run until stopped.")],
    check: Check = False,
    bundle: Bundle = BUNDLE,
) -> None:
    """Run one part of a deployment's control plane."""

    from patchwatt.settings import load_settings
    from patchwatt.stack import joining
    from patchwatt.stack.services import DEFAULT_QUEUE

    settings = load_settings()
    if check:
        joining.check(settings, name.value)
    elif name is Name.MIGRATE:
        from patchwatt.stack.joining import set_up

        set_up(settings, bundle)
    elif name is Name.UPKEEP:
        from patchwatt.stack.upkeep import keep_going

        handler = logging.StreamHandler()
        handler.setFormatter(LogFormatter("%(asctime)s %(message)s"))
        logging.basicConfig(handlers=[handler])
        logging.getLogger("patchwatt").setLevel(logging.INFO)
        joining.await_set_up(settings)
        keep_going(settings)
    elif name is Name.WORKER_CONTROL:
        joining.join(settings, DEFAULT_QUEUE, bundle)
    else:
        joining.serve(settings, name.value, bundle)
