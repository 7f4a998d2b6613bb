"""The settings that say where the parts of a deployment are, checked. No message quotes one: they hold passwords."""

import base64
import hmac
import ipaddress
from urllib.parse import urlsplit

from patchwatt.errors import UsageError
from patchwatt.settings import StackSettings

OF_WORKERS = ("airflow_url", "broker_url", "database_url")
OF_THE_CONTROL_PLANE = (*OF_WORKERS, "airflow_database_url", "secret")

_HELP = "For a local stack, `patchwatt worker --invite` prints a worker's settings. For a team, see docs/deployment.md."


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
