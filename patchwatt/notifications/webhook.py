"""Posts a message as JSON. The address is often the secret, so no error quotes it."""

from dataclasses import dataclass

import httpx

from patchwatt.errors import InfraError, UsageError
from patchwatt.notifications.message import Message

_REPLY_SECONDS = 20


@dataclass(frozen=True, repr=False)
class Webhook:
    """The fields of an Airflow connection. `host` may be the whole URL."""

    host: str | None
    schema: str | None = None
    port: int | None = None
    login: str | None = None
    password: str | None = None

    def send(self, message: Message) -> None:
        headers = {"Idempotency-Key": message.id}
        if self.password and not self.login:
            headers["Authorization"] = f"Bearer {self.password.strip()}"
        login = (self.login, self.password or "") if self.login else None
        try:
            reply = httpx.post(self._url(), json=message.payload(), headers=headers, auth=login, timeout=_REPLY_SECONDS)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise UsageError("The host of the webhook's connection must be a URL that starts with https://.") from None
        except httpx.HTTPError as error:
            raise InfraError(f"The webhook did not answer: {type(error).__name__}.") from None
        if not reply.is_success:
            raise InfraError(f"The webhook answered {reply.status_code} {reply.reason_phrase}.")

    def _url(self) -> httpx.URL:
        """Of a connection that is given as a URI, Airflow puts the path into `schema`."""
        host, schema = (self.host or "").strip(), (self.schema or "").strip()
        scheme, path = (schema, "") if schema in ("http", "https") else ("https", schema)
        url = httpx.URL((host if "://" in host else f"{scheme}://{host}") + (f"/{path.lstrip('/')}" if path else ""))
        if not url.host:
            raise httpx.InvalidURL("no host")
        return url.copy_with(port=self.port) if self.port else url
