"""The services of a deployment: their names, their addresses and their logins.

The local stack, compose and Helm all start them with `command_for`'s words. No message quotes an address, since it may
hold a password.
"""

import base64
import hmac
import ipaddress
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.settings import StackSettings
from patchwatt.base.stack_folder import StackFolder, write_private

DEFAULT_QUEUE = "control"
QUEUES = {"build": 1, "prefilter": 1, "measure": 1, DEFAULT_QUEUE: 2}
"""Each is both a Celery queue and an Airflow pool, with this many slots for each of its workers.

A task that waits for a pool may wait for ever, but one left in a queue is failed, so the two must match.
"""

REDIS = "redis"
MIGRATE = "migrate"
API_SERVER = "api-server"
SCHEDULER = "scheduler"
DAG_PROCESSOR = "dag-processor"
UPKEEP = "keeper"  # as commands, compose and the chart have always named it
WATCHDOG = "watchdog"
SERVERS = (API_SERVER, SCHEDULER, DAG_PROCESSOR)
WORKERS = {f"worker-{queue}": queue for queue in QUEUES}
CONTROL_WORKER = f"worker-{DEFAULT_QUEUE}"
CONTROL_PLANE = (*SERVERS, CONTROL_WORKER, UPKEEP)

OF_WORKERS = ("airflow_url", "broker_url", "database_url")
OF_THE_CONTROL_PLANE = (*OF_WORKERS, "airflow_database_url", "secret")

_HELP = "For a local stack, `patchwatt worker --invite` prints a worker's settings. For a team, see docs/deployment.md."

ADMIN = "admin"
OUR_USER = "patchwatt-keeper"
"""People change the password of `admin`, so patchwatt has a user of its own."""

LOCAL_ROLES = {ADMIN: "admin", "operator": "op", "viewer": "viewer"}
"""By user. Each password is the secret of that name in the stack's folder."""


@dataclass(frozen=True)
class Service:
    name: str
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


def command_for(name: str) -> tuple[str, ...]:
    """What follows `patchwatt`."""
    return ("worker", WORKERS[name]) if name in WORKERS and name != CONTROL_WORKER else ("service", name)


def workers_by_queue(client_names: Iterable[str]) -> dict[str, int]:
    workers = Counter(name.partition("@")[0] for name in set(client_names))
    return {queue: workers[queue] for queue in QUEUES}


def client_names(broker_url: str) -> list[str]:
    import redis  # Few who import this module need it.

    try:
        with redis.Redis.from_url(broker_url, socket_timeout=30, socket_connect_timeout=30) as server:
            return [client["name"] for client in server.client_list()]
    except redis.AuthenticationError:
        raise UsageError("Redis refused the password in broker_url.") from None
    except redis.RedisError as error:
        raise InfraError(f"Redis did not answer on port {urlsplit(broker_url).port}: {error}") from None


def require(settings: StackSettings, keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if not getattr(settings, key)]:
        raise UsageError(f"Not set: {', '.join(missing)}. {_HELP}")
    airflow_url(settings)
    broker_url(settings)


def airflow_url(settings: StackSettings) -> str:
    return _server("airflow_url", settings.airflow_url, "http")


def public_url(settings: StackSettings) -> str:
    return _server("public_url", settings.public_url, "http") if settings.public_url else airflow_url(settings)


def broker_url(settings: StackSettings) -> str:
    return _server("broker_url", settings.broker_url, "redis")


def airflow_database_url(settings: StackSettings) -> str:
    scheme, _, rest = (settings.airflow_database_url or "").partition("://")
    if scheme not in ("postgresql", "postgres") or not rest.partition("?")[0].partition("/")[2]:
        raise UsageError("airflow_database_url must look like postgresql://USER:PASSWORD@HOST:PORT/NAME.")
    return f"postgresql://{rest}"


def listen(settings: StackSettings) -> tuple[str, int]:
    host, port = host_and_port("listen", settings.listen, 8080)
    if not (ipaddress.ip_address(host).is_loopback or settings.admin_password):
        raise UsageError("To listen beyond loopback, set admin_password, which turns on team logins.")
    return host, port


def host_and_port(key: str, text: str, usual_port: int) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    try:
        if not 0 < int(port) < 2**16:
            raise ValueError
        return str(ipaddress.ip_address(host.strip("[]"))), int(port)
    except ValueError:
        raise UsageError(f"{key} must be an IP address and a port, such as 127.0.0.1:{usual_port}.") from None


def derived_secret(secret: str | None, purpose: str) -> str:
    """So that a deployment has one secret to keep, and no two uses share a key."""
    assert secret
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


def fernet_key(secret: str | None) -> str:
    """Airflow encrypts connections with it."""
    return base64.urlsafe_b64encode(bytes.fromhex(derived_secret(secret, "fernet"))).decode()


def _server(key: str, url: str | None, scheme: str) -> str:
    try:
        place = urlsplit((url or "").rstrip("/"))
        is_sound = place.scheme in (scheme, f"{scheme}s") and place.hostname and place.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or place.query or (place.path if scheme == "redis" else "@" in place.netloc):
        login = "with any password before the host" if scheme == "redis" else "without a login"
        raise UsageError(f"{key} must be {scheme}://HOST:PORT, {login}. {_HELP}")
    return place.geturl()


def login_options(settings: StackSettings) -> dict[str, object]:
    """With `admin_password` it is a team, under FAB. Without, three users of one machine."""
    if settings.admin_password:
        return {"core.auth_manager": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"}
    roles = {**LOCAL_ROLES, OUR_USER: "op"}
    return {"core.simple_auth_manager_users": ",".join(f"{user}:{role}" for user, role in roles.items())}


def write_local_passwords(settings: StackSettings) -> None:
    folder = StackFolder(settings.home)
    passwords = {user: folder.secret(user) for user in LOCAL_ROLES} | {
        OUR_USER: derived_secret(settings.secret, OUR_USER)
    }
    write_private(folder.airflow_home() / "simple_auth_manager_passwords.json.generated", json.dumps(passwords))
