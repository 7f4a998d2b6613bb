"""The services of a stack that runs whole on this machine, on loopback."""

import base64
import json
import os
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from patchwatt.processes import find_program
from patchwatt.settings import Settings
from patchwatt.stack.airflow_config import ADMIN, Deployment, Links, as_variables
from patchwatt.stack.folder import LOOPBACK, StackFolder, write_private
from patchwatt.stack.postgres import Server
from patchwatt.stack.services import API_SERVER, REDIS, WORKERS, Service, airflow_services

# Airflow asks a worker's log server for a running task's log even when it has the file. We run none, since it
# would listen on every interface, so this is an unused port, lest the question go to another Airflow's.
NO_LOG_SERVER = "no-log-server"

ROLES = {ADMIN: "admin", "operator": "op", "viewer": "viewer"}
"""By user. Each password is the secret of that name."""


def host_name() -> str:
    """Airflow's `hostname_callable`. Its own asks the DNS, which can be slow and can change during a task."""
    return LOOPBACK


def local_services(settings: Settings, bundle: Path) -> dict[str, Service]:
    """Also writes the files that they read. Their ports must have been claimed."""
    folder = StackFolder(settings.home)
    deployment = Deployment(
        links=Links(_servers_home(folder), bundle, folder.api_url, folder.redis_url),
        api_host=LOOPBACK,
        api_port=folder.port(API_SERVER),
        database_url=Server(settings.home).url("airflow"),
        jwt_secret=folder.secret("jwt"),
        secret_key=folder.secret("api"),
        fernet_key=base64.urlsafe_b64encode(bytes.fromhex(folder.secret("fernet"))).decode(),
    )
    local = as_variables(
        {
            "core.hostname_callable": f"{__name__}.{host_name.__name__}",
            "core.simple_auth_manager_users": ",".join(f"{user}:{role}" for user, role in ROLES.items()),
            "logging.worker_log_server_port": folder.port(NO_LOG_SERVER),
        }
    )
    airflow = [replace(each, environment={**each.environment, **local}) for each in airflow_services(deployment)]
    return {service.name: service for service in [redis_service(folder), *airflow]}


def inherited_environment(settings: Settings, service: str) -> dict[str, str]:
    """Ours, without what the user has set for another Airflow, Celery or PostgreSQL."""
    # A worker never opens Airflow's database, and may need PG* to reach the one in the settings.
    foreign = ("AIRFLOW", "_AIRFLOW", "CELERY", "PYTEST_") + (() if service in WORKERS else ("PG",))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    environment |= {"PATCHWATT_HOME": str(settings.home.absolute()), "PYTHONUNBUFFERED": "1"}
    bypassed = environment.get("no_proxy") or environment.get("NO_PROXY")
    if bypassed != "*":
        environment["no_proxy"] = environment["NO_PROXY"] = ",".join(filter(None, [bypassed, LOOPBACK]))
    if sys.dont_write_bytecode and not _is_byte_compiled("airflow"):
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment["PYTHONPYCACHEPREFIX"] = str(StackFolder(settings.home).path / "bytecode")
    return environment


def airflow_home(folder: StackFolder) -> Path:
    home = folder.path.resolve() / "airflow"
    # Or each service would write one, all at the same time.
    write_private(home / "airflow.cfg", "# Written at every start. The configuration is in the environment.\n")
    return home


def redis_service(folder: StackFolder) -> Service:
    # In a file, because everyone can read a command line. Nothing is saved: jobs live in PostgreSQL.
    write_private(folder.path / "redis.conf", f'requirepass {folder.secret(REDIS)}\nsave ""\nhz 1\ntcp-keepalive 60\n')
    address = ("--bind", LOOPBACK, "--port", str(folder.port(REDIS)))
    return Service(REDIS, (find_program("redis-server"), "./redis.conf", *address))


def _servers_home(folder: StackFolder) -> Path:
    home = airflow_home(folder)
    passwords = {user: folder.secret(user) for user in ROLES}
    write_private(home / "simple_auth_manager_passwords.json.generated", json.dumps(passwords))
    return home


def _is_byte_compiled(package: str) -> bool:
    spec = find_spec(package)
    return bool(spec and spec.cached and Path(spec.cached).exists())
