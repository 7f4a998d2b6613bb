"""What another machine needs in order to join the local stack."""

import getpass
import json
import shlex
import socket
from urllib.parse import urlsplit

from patchwatt.errors import InfraError
from patchwatt.settings import Settings
from patchwatt.stack import api, postgres
from patchwatt.stack.folder import LOOPBACK, StackFolder

_OF_THE_STORE = ("artifacts_url", "s3_endpoint", "s3_region", "s3_access_key", "s3_secret_key")


def invitation(settings: Settings) -> str:
    """Lines for the other machine's patchwatt.toml. They hold passwords."""
    if api.access(settings) is None:
        raise InfraError("The stack is not running. Start it with `patchwatt up`.")
    folder = StackFolder(settings.home)
    given = {
        "airflow_url": folder.api_url,
        "broker_url": folder.redis_url,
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
