"""Starting one service of a deployment in this process, from the settings alone."""

import os
import select
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from patchwatt.errors import InfraError
from patchwatt.host.access import LocalHost
from patchwatt.host.cpus import choose_cores
from patchwatt.processes import child
from patchwatt.settings import Settings
from patchwatt.stack import addresses, airflow_database, api, logins, membership
from patchwatt.stack.broker import client_names
from patchwatt.stack.patience import wait_for
from patchwatt.stack.programs import PYTHON, become, program_for
from patchwatt.stack.services import API_SERVER, CONTROL_WORKER, SCHEDULER

BUILDER_QUEUES = ("build", "prefilter")


def serve(settings: Settings, name: str, bundle: Path) -> NoReturn:
    """One of Airflow's servers."""
    await_set_up(settings)
    program = program_for(settings, name, bundle)
    if name == API_SERVER and not settings.admin_password:
        logins.write_local_passwords(settings)
    if name == SCHEDULER:
        airflow_database.give_up_old_schedulers(addresses.airflow_database_url(settings))
    become(settings, program)


def await_set_up(settings: Settings) -> None:
    """In an upgrade the control plane may start before its migration, so another version is worth waiting out."""
    addresses.require(settings, addresses.OF_THE_CONTROL_PLANE)
    wait_for(lambda: membership.require_member(settings), membership.WrongVersion)


def join(settings: Settings, queue: str, bundle: Path) -> NoReturn:
    addresses.require(settings, addresses.OF_WORKERS)
    cpus, name = worker_cpus(settings, queue), f"worker-{queue}"

    def require_all() -> None:
        client_names(addresses.broker_url(settings))
        membership.require_member(settings)
        api.require_answer(addresses.airflow_url(settings))

    wait_for(require_all, *[membership.WrongVersion] * (name == CONTROL_WORKER))
    if cpus:
        os.sched_setaffinity(0, cpus)
    os.environ[membership.WORKER_VARIABLE] = str(os.getpid())
    os.environ[membership.STARTED_AS_VARIABLE] = membership.our_version()
    become(settings, program_for(settings, name, bundle))


def join_as_builder(bundle: Path) -> NoReturn:
    """A worker for each queue, since one slot for both would leave each queue waiting for the other's lanes."""
    with ExitStack() as held:
        commands = ([*PYTHON, "patchwatt", "worker", queue, f"--bundle={bundle}"] for queue in BUILDER_QUEUES)
        workers = [held.enter_context(child(command)) for command in commands]
        ends = {os.pidfd_open(worker.pid): worker for worker in workers}
        try:
            status = ends[select.select(list(ends), [], [])[0][0]].wait()
        except KeyboardInterrupt:
            status = 0
        for worker in workers:
            worker.terminate()
    sys.exit(status if status >= 0 else InfraError.exit_code)


def worker_cpus(settings: Settings, queue: str) -> frozenset[int]:
    """Empty if any will do."""
    measures_here = queue == "measure" and not settings.ssh
    host = LocalHost(settings.sysfs)
    return choose_cores(host, settings.guest_core, settings.sampler_core).others if measures_here else frozenset()
