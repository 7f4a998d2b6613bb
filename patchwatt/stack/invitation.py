"""What another machine needs in order to join this stack, and how it knows that it shares the stack's artifacts."""

import getpass
import shlex
import socket
from pathlib import Path
from urllib.parse import urlsplit

from patchwatt import __version__
from patchwatt.errors import InfraError, UsageError
from patchwatt.files import atomically
from patchwatt.hashing import hash_of
from patchwatt.settings import Settings
from patchwatt.stack import api, postgres
from patchwatt.stack.folder import LOOPBACK, StackFolder


def invitation(settings: Settings) -> str:
    """Lines for the other machine's patchwatt.toml. They hold passwords."""
    if api.access(settings) is None:
        raise InfraError("The stack is not running. Start it with `patchwatt up`.")
    folder = StackFolder(settings.home)
    urls = {
        "airflow_url": folder.api_url,
        "broker_url": folder.redis_url,
        "database_url": postgres.database_url(settings),
    }
    places = [place for place in map(urlsplit, urls.values()) if place.hostname in (LOOPBACK, "localhost")]
    forwards = " ".join(f"-L {port}:{LOOPBACK}:{port}" for port in (place.port or 5432 for place in places))
    lines = [
        "# The stack listens on loopback. For the tunnel to it and the mount of its artifacts (see docs/stack.md):",
        f"#   STACK={getpass.getuser()}@{socket.gethostname()}",
        f"#   FORWARDS={shlex.quote(forwards)}",
        f"#   ARTIFACTS={shlex.quote(str(_artifacts(settings)))}",
        *(f'{key} = "{url}"' for key, url in urls.items()),
    ]
    return "\n".join(lines)


def sign_artifacts(settings: Settings) -> None:
    with atomically(_sign(settings, StackFolder(settings.home).redis_url)) as draft:
        draft.write_text(__version__)


def require_shared_artifacts(settings: Settings, broker_url: str) -> None:
    """Without them, a worker would take every job of its queue and fail it."""
    try:
        version = _sign(settings, broker_url).read_text()
    except FileNotFoundError:
        raise InfraError(f"{_artifacts(settings)} is not the stack's artifact folder. Mount that there.") from None
    if version != __version__:
        raise UsageError(f"The stack runs patchwatt {version}, and this is {__version__}. Install the same on both.")


def _artifacts(settings: Settings) -> Path:
    return settings.home / "artifacts"


def _sign(settings: Settings, broker_url: str) -> Path:
    # By the password, since a tunnel may change the host and the port.
    return _artifacts(settings) / f"stack-{hash_of(urlsplit(broker_url).password)[:16]}"
