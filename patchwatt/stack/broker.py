"""Asking the stack's Redis who is connected."""

from urllib.parse import urlsplit

from patchwatt.errors import InfraError, UsageError

_REPLY_SECONDS = 30


def client_names(url: str) -> list[str]:
    # Every task imports the stack's package, and few need this.
    import redis

    try:
        with redis.Redis.from_url(url, socket_timeout=_REPLY_SECONDS, socket_connect_timeout=_REPLY_SECONDS) as server:
            return [client["name"] for client in server.client_list()]
    except redis.AuthenticationError:
        raise UsageError("Redis refused the password in broker_url.") from None
    except redis.RedisError as error:
        raise InfraError(f"Redis did not answer on port {urlsplit(url).port}: {error}") from None
