"""The services of a stack that runs whole on this machine, on loopback."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.processes import find_program
from patchwatt.settings import Settings
from patchwatt.stack import postgres
from patchwatt.stack.airflow_config import as_variables
from patchwatt.stack.folder import LOOPBACK, StackFolder, write_private
from patchwatt.stack.membership import our_version
from patchwatt.stack.programs import PYTHON
from patchwatt.stack.services import (
    API_SERVER,
    KEEPER,
    MIGRATE,
    REDIS,
    SERVERS,
    WATCHDOG,
    WORKERS,
    Service,
    command_for,
)

# Airflow asks a worker's log server for a running task's log even when it has the file. We run none, since it
# would listen on every interface, so this is an unused port, lest the question go to another Airflow's.
NO_LOG_SERVER = "no-log-server"


def host_name() -> str:
    """Airflow's `hostname_callable`."""
    return LOOPBACK


def local_services(settings: Settings, bundle: Path) -> dict[str, Service]:
    """Their ports must have been claimed. A service whose definition here changes is started again."""
    folder = StackFolder(settings.home)
    of_workers = {
        "PATCHWATT_AIRFLOW_URL": folder.api_url,
        "PATCHWATT_BROKER_URL": folder.redis_url,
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
        for name in (MIGRATE, *SERVERS, *WORKERS, KEEPER)
    ]
    # It has all that the definitions above depend on, so it starts again whenever one of those changes.
    watchdog = Service(
        WATCHDOG,
        (*PYTHON, "patchwatt.stack.watchdog", str(bundle), *settings.stack_workers),
        {
            "PATCHWATT_DATABASE_URL": settings.database_url or "",
            **{key: of_servers[key] for key in ("PATCHWATT_ADMIN_PASSWORD", "_PATCHWATT_VERSION")},
        },
    )
    return {service.name: service for service in [redis_service(folder), *services, watchdog]}


def inherited_environment(settings: Settings) -> dict[str, str]:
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
