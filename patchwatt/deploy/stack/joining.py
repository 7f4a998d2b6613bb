"""Setting a deployment up, starting one of its services in this process, and checking one, from the settings alone."""

import json
import os
import select
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.files import BUNDLE, hash_of
from patchwatt.base.host.access import LocalHost
from patchwatt.base.host.cpus import choose_cores
from patchwatt.base.processes import child, output_of
from patchwatt.base.settings import Settings
from patchwatt.base.store import open_store
from patchwatt.deploy.stack import airflow_database, api, membership, services
from patchwatt.deploy.stack.membership import wait_for
from patchwatt.deploy.stack.programs import (
    AIRFLOW,
    IN_AIRFLOW,
    PYTHON,
    become,
    environment_for,
    program_for,
    worker_name,
)
from patchwatt.deploy.stack.services import (
    API_SERVER,
    CONTROL_WORKER,
    DAG_PROCESSOR,
    SCHEDULER,
    UPKEEP,
    WORKERS,
    client_names,
)
from patchwatt.pipeline.database import control_plane
from patchwatt.pipeline.database.connection import advisory_lock, connect
from patchwatt.pipeline.database.migrations import migrate
from patchwatt.pipeline.database.roles import grant_measuring

BUILDER_QUEUES = ("build", "prefilter")
_JOB_TYPES = {SCHEDULER: "SchedulerJob", DAG_PROCESSOR: "DagProcessorJob"}
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(settings: Settings, name: str, bundle: Path) -> NoReturn:
    """One of Airflow's servers."""
    await_set_up(settings)
    if name == API_SERVER and not settings.admin_password:
        services.write_local_passwords(settings)
    become(settings, name, bundle)


def await_set_up(settings: Settings) -> None:
    """In an upgrade the control plane may start before its migration, so another version is worth waiting out."""
    services.require(settings, services.OF_THE_CONTROL_PLANE)
    wait_for(lambda: membership.require_member(settings), membership.WrongVersion)


def join(settings: Settings, queue: str, bundle: Path) -> NoReturn:
    services.require(settings, services.OF_WORKERS)
    cpus, name = worker_cpus(settings, queue), f"worker-{queue}"

    def require_all() -> None:
        client_names(services.broker_url(settings))
        membership.require_member(settings)
        api.require_answer(services.airflow_url(settings))

    wait_for(require_all, *[membership.WrongVersion] * (name == CONTROL_WORKER))
    if cpus:
        os.sched_setaffinity(0, cpus)
    os.environ[membership.WORKER_VARIABLE] = str(os.getpid())
    os.environ[membership.STARTED_AS_VARIABLE] = membership.our_version()
    become(settings, name, bundle)


def join_as_builder(bundle: Path) -> NoReturn:
    """A worker for each queue, since one slot for both would leave each queue waiting for the other's tasks."""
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


def check(settings: Settings, name: str) -> None:
    """Whether a service on this machine works, for a container's probe. Raises the cause."""
    services.require(settings, services.OF_WORKERS)
    if name in WORKERS:
        if worker_name(settings, WORKERS[name]) not in client_names(services.broker_url(settings)):
            raise InfraError(f"{name} is not connected to Redis.")
    elif name in _JOB_TYPES:
        command = (*AIRFLOW, "jobs", "check", "--local", f"--job-type={_JOB_TYPES[name]}")
        try:
            output_of(command, env=environment_for(settings, program_for(settings, name, BUNDLE)))
        except InfraError as error:
            raise InfraError(f"{name} is silent, or has not started: {str(error).splitlines()[-1]}") from None
    elif name == API_SERVER:
        host, port = services.listen(settings)
        host = _OWN_ADDRESS.get(host, host)
        api.require_answer(f"http://{f'[{host}]' if ':' in host else host}:{port}")
    elif name == UPKEEP:
        with connect(str(settings.database_url)) as db:
            if not (control_plane.get(db) and control_plane.workers(db)):
                raise InfraError(f"{name} has made no round for {control_plane.SILENT_SECONDS} s.")
    else:
        raise UsageError(f"{name} ends by itself, so it has no health to check.")


def set_up(settings: Settings, bundle: Path) -> None:
    """`service migrate`: everything that a new or upgraded deployment needs before its other parts start."""
    services.require(settings, services.OF_THE_CONTROL_PLANE)
    url, airflow_url = str(settings.database_url), services.airflow_database_url(settings)
    environment = environment_for(settings, program_for(settings, API_SERVER, bundle))
    wait_for(lambda: connect(url).close())
    with connect(url) as db, advisory_lock(db, "set-up"):
        migrate(db)
        if settings.measure_password:
            grant_measuring(db, settings.measure_password)
        wait_for(lambda: airflow_database.create_if_missing(airflow_url, db))
        _prepare_airflow(settings, airflow_url, environment)
        wait_for(open_store(settings).create)
        control_plane.register(db, open_store(settings), membership.our_version())
    print(f"Set up for {membership.our_version()}.")


def _prepare_airflow(settings: Settings, url: str, environment: dict[str, str]) -> None:
    our_password = services.derived_secret(settings.secret, services.OUR_USER)
    wanted = f"{membership.our_version()}, logins {hash_of(our_password, bool(settings.admin_password))[:16]}"
    if airflow_database.prepared_for(url) != wanted:
        _run("create its tables", (*AIRFLOW, "db", "migrate"), environment)
        if settings.admin_password:
            passwords = json.dumps({services.ADMIN: settings.admin_password, services.OUR_USER: our_password})
            _run("make its users", (*PYTHON, IN_AIRFLOW, "make-users"), environment, passwords)
        airflow_database.set_prepared_for(url, wanted)


def _run(purpose: str, command: tuple[str, ...], environment: dict[str, str], text: str = "") -> None:
    with child(command, env=environment, stdin=subprocess.PIPE, text=True) as process:
        process.communicate(text)
    if process.returncode:
        raise InfraError(f"Airflow could not {purpose}. Its own lines above say why.")
