"""The services of a stack that runs whole on this machine, on loopback, and how others reach it."""

import getpass
import json
import os
import shlex
import shutil
import socket
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from patchwatt.bundle import BUNDLE
from patchwatt.database import postgres
from patchwatt.errors import InfraError
from patchwatt.processes import find_program
from patchwatt.settings import StackSettings
from patchwatt.stack.daemons import Daemon
from patchwatt.stack.logins import ADMIN
from patchwatt.stack.membership import our_version
from patchwatt.stack.programs import PYTHON, as_variables
from patchwatt.stack.services import (
    API_SERVER,
    MIGRATE,
    REDIS,
    SERVERS,
    UPKEEP,
    WATCHDOG,
    WORKERS,
    Service,
    command_for,
)
from patchwatt.stack_folder import LOOPBACK, StackFolder, write_private

# Airflow asks a worker's log server for a running task's log even when it has the file. We run none, since it
# would listen on every interface, so this is an unused port, lest the question go to another Airflow's.
NO_LOG_SERVER = "no-log-server"
_OF_THE_STORE = ("artifacts_url", "s3_endpoint", "s3_region", "s3_access_key", "s3_secret_key")


@dataclass(frozen=True)
class Access:
    url: str
    user: str
    password: str = field(repr=False)


def access(settings: StackSettings) -> Access | None:
    """None while the API server is not running: its port may then be another program's."""
    folder = StackFolder(settings.home)
    if Daemon(folder, API_SERVER).process() is None:
        return None
    return Access(api_url(folder), ADMIN, settings.admin_password or folder.secret(ADMIN))


def api_url(folder: StackFolder) -> str:
    return f"http://{LOOPBACK}:{folder.port(API_SERVER)}"


def redis_url(folder: StackFolder) -> str:
    return f"redis://:{folder.secret(REDIS)}@{LOOPBACK}:{folder.port(REDIS)}"


def host_name() -> str:
    """Airflow's `hostname_callable`."""
    return LOOPBACK


def local_services(settings: StackSettings, bundle: Path) -> dict[str, Service]:
    """Their ports must have been claimed. A service whose definition here changes is started again."""
    folder = StackFolder(settings.home)
    of_workers = {
        "PATCHWATT_AIRFLOW_URL": api_url(folder),
        "PATCHWATT_BROKER_URL": redis_url(folder),
        "PATCHWATT_DATABASE_URL": postgres.database_url(settings),
        "_PATCHWATT_VERSION": our_version(),
        **as_variables(
            {
                "core.hostname_callable": f"{__name__}.{host_name.__name__}",
                "logging.worker_log_server_port": folder.port(NO_LOG_SERVER),
            }
        ),
    }
    of_servers = of_workers | {
        "PATCHWATT_AIRFLOW_DATABASE_URL": postgres.private_url(settings, "airflow"),
        "PATCHWATT_SECRET": folder.secret("secret"),
        "PATCHWATT_LISTEN": f"{LOOPBACK}:{folder.port(API_SERVER)}",
        "PATCHWATT_ADMIN_PASSWORD": settings.admin_password or "",
    }
    options = [f"--bundle={bundle}"] * (bundle != BUNDLE)
    services = [
        Service(
            name, (*PYTHON, "patchwatt", *command_for(name), *options), of_workers if name in WORKERS else of_servers
        )
        for name in (MIGRATE, *SERVERS, *WORKERS, UPKEEP)
    ]
    # It has all that the definitions above depend on, so it starts again whenever one of those changes.
    watchdog = Service(
        WATCHDOG,
        (*PYTHON, "patchwatt.stack.lifecycle", str(bundle), *settings.stack_workers),
        {
            "PATCHWATT_DATABASE_URL": settings.database_url or "",
            **{key: of_servers[key] for key in ("PATCHWATT_ADMIN_PASSWORD", "_PATCHWATT_VERSION")},
        },
    )
    return {service.name: service for service in [redis_service(folder), *services, watchdog]}


def inherited_environment(settings: StackSettings) -> dict[str, str]:
    """Ours, without what the user has set for another Airflow, Celery or PostgreSQL."""
    # PG* may be needed to reach the server in the settings.
    foreign = ("AIRFLOW", "_AIRFLOW", "CELERY", "PYTEST_") + (() if settings.database_url else ("PG",))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    environment |= {"PATCHWATT_HOME": str(settings.home.absolute()), "PYTHONUNBUFFERED": "1"}
    if sys.dont_write_bytecode and not _is_byte_compiled("airflow"):
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment["PYTHONPYCACHEPREFIX"] = str(StackFolder(settings.home).path / "bytecode")
    return environment


def redis_service(folder: StackFolder) -> Service:
    # In a file, because everyone can read a command line. Nothing is saved: jobs live in PostgreSQL.
    write_private(folder.path / "redis.conf", f'requirepass {folder.secret(REDIS)}\nsave ""\nhz 1\ntcp-keepalive 60\n')
    address = ("--bind", LOOPBACK, "--port", str(folder.port(REDIS)))
    # Fedora and Arch have Valkey in its place.
    server = "valkey-server" if shutil.which("valkey-server") and not shutil.which("redis-server") else "redis-server"
    return Service(REDIS, (find_program(server), "./redis.conf", *address))


def _is_byte_compiled(package: str) -> bool:
    spec = find_spec(package)
    return bool(spec and spec.cached and Path(spec.cached).exists())


def invitation(settings: StackSettings) -> str:
    """Lines for the other machine's patchwatt.toml. They hold passwords."""
    if access(settings) is None:
        raise InfraError("The stack is not running. Start it with `patchwatt up`.")
    folder = StackFolder(settings.home)
    given = {
        "airflow_url": api_url(folder),
        "broker_url": redis_url(folder),
        "database_url": postgres.database_url(settings),
    }
    if settings.artifacts_url:
        given |= {key: value for key in _OF_THE_STORE if (value := getattr(settings, key))}
    urls = (url for key, url in given.items() if key.endswith(("_url", "_endpoint")))
    places = [place for place in map(urlsplit, urls) if place.hostname in (LOOPBACK, "localhost")]
    forwards = " ".join(f"-L {port}:{LOOPBACK}:{port}" for port in (place.port or 5432 for place in places))
    lines = [
        "# The stack listens on loopback. For the tunnel to it and the mount of its artifacts (see docs/stack.md):",
        f"#   STACK={getpass.getuser()}@{socket.gethostname()}",
        f"#   FORWARDS={shlex.quote(forwards)}",
        *[f"#   ARTIFACTS={shlex.quote(str(settings.home / 'artifacts'))}"] * (not settings.artifacts_url),
        *(f"{key} = {json.dumps(value)}" for key, value in given.items()),
    ]
    return "\n".join(lines)
