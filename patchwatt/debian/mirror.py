"""Reading files from a Debian mirror: a web server or a folder."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import httpx
import tenacity

from patchwatt.errors import InfraError, UsageError
from patchwatt.feeds.sources import canonical, local_path
from patchwatt.urls import without_secrets

ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.5
SILENCE_SECONDS = 30.0
MAX_UNPINNED_BYTES = 4 << 20
"""For a Release file, and for a page that is served in a small file's place."""


class BadFileError(InfraError):
    """The mirror answers, but not with the file that was asked for."""


class AbsentFileError(BadFileError):
    pass


@dataclass(frozen=True)
class Mirror:
    """Several threads may read at once."""

    address: str
    client: httpx.Client | None

    @property
    def name(self) -> str:
        return canonical(self.address)

    def read(self, path: str, sha256: str | None = None, size: int = 0) -> bytes:
        passing = (httpx.TransportError, httpx.HTTPStatusError, BadFileError) if self.client else ()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(passing) & tenacity.retry_if_not_exception_type(AbsentFileError),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=tenacity.wait_exponential(FIRST_PAUSE_SECONDS),
            reraise=True,
        )
        try:
            return retrying(self._checked, path, sha256, max(size, MAX_UNPINNED_BYTES))
        except (httpx.InvalidURL, UnicodeError):
            raise UsageError(f"debian_mirror {self.name} is not a valid URL. Check its host and port.") from None
        except (httpx.HTTPError, OSError) as error:
            cause = without_secrets(str(error).partition(" for url")[0] or type(error).__name__)
            raise InfraError(
                f"Cannot read {path} from {self.name}: {cause}. The guest image is built from the setting "
                "debian_mirror, which may also be a folder."
            ) from None

    def _checked(self, path: str, sha256: str | None, limit: int) -> bytes:
        content = bytearray()
        for chunk in self._chunks(path):
            content += chunk
            if len(content) > limit:
                raise BadFileError(f"{path} from {self.name} is larger than it should be.")
        found = hashlib.sha256(content).hexdigest()
        if sha256 and found != sha256:
            kind = "a web page" if content[:1000].lstrip().startswith(b"<") else "a file"
            raise BadFileError(
                f"{path} should have the SHA-256 {sha256}, but {self.name} gave {kind} of {len(content):,} bytes "
                f"with {found}."
            )
        return bytes(content)

    def _chunks(self, path: str) -> Iterator[bytes]:
        absent = AbsentFileError(f"{self.name} has no {path}.")
        if self.client:
            with self.client.stream("GET", f"{self.address.rstrip('/')}/{quote(path)}") as reply:
                if reply.status_code in (404, 410):
                    raise absent
                yield from reply.raise_for_status().iter_bytes()
        elif (file := local_path(self.address) / path).is_file():
            with file.open("rb") as opened:
                yield from iter(lambda: opened.read(1 << 20), b"")
        else:
            raise absent


@contextmanager
def open_mirror(address: str) -> Iterator[Mirror]:
    """The proxy variables of the environment apply."""
    scheme, separator, _ = address.lower().partition("://")
    if separator and scheme not in ("http", "https", "file"):
        raise UsageError(f"debian_mirror cannot be read over {scheme}. Give an http or https URL, or a folder.")
    if separator and scheme != "file":
        try:
            web = httpx.Client(timeout=SILENCE_SECONDS, follow_redirects=True, headers={"User-Agent": "patchwatt"})
        except (ValueError, ImportError, httpx.InvalidURL):  # A SOCKS proxy needs a library that is not installed.
            raise UsageError("http_proxy, https_proxy or all_proxy is not of the form http://HOST:PORT.") from None
        with web:
            yield Mirror(address, web)
        return
    folder = address if separator else address.removeprefix("file:")  # apt writes file:/path.
    if not local_path(folder).is_dir():
        raise InfraError(f"debian_mirror {folder} is neither a folder nor a URL that begins with http:// or https://.")
    yield Mirror(folder, None)
