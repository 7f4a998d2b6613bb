"""Logged-in calls to the REST API of the stack's Airflow."""

from dataclasses import dataclass, field
from functools import lru_cache
from time import time
from typing import Any

import httpx
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from patchwatt.errors import InfraError
from patchwatt.settings import Settings
from patchwatt.stack import addresses, logins
from patchwatt.stack.daemons import Daemon
from patchwatt.stack.folder import StackFolder
from patchwatt.stack.services import API_SERVER

_REPLY_SECONDS = 60
_PARSE_SECONDS = 120


@dataclass(frozen=True)
class Access:
    url: str
    user: str
    password: str = field(repr=False)


class NotFoundError(InfraError):
    """Airflow does not know the thing, or not yet."""


def access(settings: Settings) -> Access | None:
    """To the local stack. None while its API server is not running: its port may then be another program's."""
    folder = StackFolder(settings.home)
    if not folder.path.exists() or Daemon(folder, API_SERVER).process() is None:
        return None
    return Access(folder.api_url, logins.ADMIN, settings.admin_password or folder.secret(logins.ADMIN))


def get(settings: Settings, path: str, **params: Any) -> dict[str, Any]:
    """`path` is relative to /api/v2, as in `get(settings, "dags/build/dagRuns", state="failed")`."""
    return call(settings, "GET", path, params=params)


def wake(settings: Settings, asset: str) -> None:
    """Post an event for the asset with this URI, which starts the DAGs that are scheduled on it."""
    for attempt in _until_parsed():
        with attempt:
            call(settings, "POST", "assets/events", json={"asset_id": _asset_id(settings, asset)})


def call(settings: Settings, method: str, path: str, **request: Any) -> dict[str, Any]:
    login = _keepers_login(settings)
    headers = {"Authorization": f"Bearer {_token(login, hour=int(time() // 3600))}"}
    return send(method, f"{login.url}/api/v2/{path.lstrip('/')}", headers=headers, **request)


def require_answer(url: str) -> None:
    """Needs no login."""
    send("GET", f"{url}/api/v2/version")


def _keepers_login(settings: Settings) -> Access:
    """People change the password of `admin`, so patchwatt has a user of its own."""
    if settings.secret and settings.airflow_url:
        return Access(addresses.airflow_url(settings), logins.KEEPER, logins.keepers_password(settings.secret))
    if local := access(settings):
        return Access(local.url, logins.KEEPER, logins.keepers_password(StackFolder(settings.home).secret("secret")))
    raise InfraError("Airflow is not running. Start it with `patchwatt up`.")


def _until_parsed() -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(NotFoundError),
        wait=wait_fixed(0.5),
        stop=stop_after_delay(_PARSE_SECONDS),
        reraise=True,
    )


def _asset_id(settings: Settings, uri: str) -> int:
    for asset in get(settings, "assets", uri_pattern=uri)["assets"]:
        if asset["uri"] == uri:
            return int(asset["id"])
    raise NotFoundError(f"No DAG of Airflow's uses the asset {uri}.")


@lru_cache(maxsize=1)
def _token(login: Access, hour: int) -> str:
    """A token lasts a day; `hour` makes the cache ask for a new one long before."""
    reply = send("POST", f"{login.url}/auth/token", json={"username": login.user, "password": login.password})
    return str(reply["access_token"])


def send(method: str, url: str, **request: Any) -> dict[str, Any]:
    try:
        # No proxy is for loopback, and plain HTTP needs no certificates, which are slow to load.
        verify = not url.startswith("http:")
        reply = httpx.request(method, url, timeout=_REPLY_SECONDS, trust_env=False, verify=verify, **request)
    except httpx.TransportError as error:
        raise InfraError(f"Airflow did not answer {method} {url}: {error}") from error
    if reply.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        _token.cache_clear()
    if not reply.is_success:
        kind = NotFoundError if reply.status_code == httpx.codes.NOT_FOUND else InfraError
        raise kind(f"Airflow answered {method} {url} with {reply.status_code}: {reply.text[:500]}")
    return dict(reply.json())
