"""Downloading a feed over HTTP, with time-outs and retries, unless it has not changed."""

import logging
import time
from typing import IO

import httpx
import tenacity

from patchwatt.errors import InfraError, UsageError
from patchwatt.feeds.sources import canonical
from patchwatt.progress import Progress
from patchwatt.urls import split_login, without_secrets

SILENCE_SECONDS = 30.0
TOTAL_SECONDS = 1800.0
ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 1.0
MAX_DOWNLOAD_BYTES = 2 << 30

Validators = dict[str, str]
"""The request headers that ask for a file only if it has changed."""

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_OSV_PACKAGE = ("ecosystem", "name", "purl")

logging.getLogger("httpx").setLevel(logging.WARNING)  # Below that it logs each URL, with any token in it.


class _BusyError(Exception):
    """The server may do better in a moment."""


def download(
    url: str, page: dict[str, str], file: IO[bytes], known: Validators, progress: Progress
) -> Validators | None:
    """Write the body to `file`. `page` is added to the query. None if the server says that it is unchanged."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((httpx.TransportError, _BusyError)),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(FIRST_PAUSE_SECONDS),
        reraise=True,
    )
    try:
        return retrying(_attempt, url, page, file, known, progress)
    except (httpx.InvalidURL, UnicodeError):
        raise UsageError(f"{canonical(url)} is not a valid URL. Check its host and port.") from None
    except (httpx.HTTPError, _BusyError) as error:
        cause = without_secrets(str(error) or type(error).__name__)
        raise InfraError(f"Cannot download {canonical(url)}: {cause}. Nothing was changed.") from None


def _attempt(
    url: str, page: dict[str, str], file: IO[bytes], known: Validators, progress: Progress
) -> Validators | None:
    name, deadline = canonical(url), time.monotonic() + TOTAL_SECONDS
    # The raw body is kept, so that any compression is undone later, within the limits for archives.
    headers = {"Accept-Encoding": "gzip", "User-Agent": "patchwatt", **known}
    address, login = split_login(url)
    target, question = httpx.URL(address), None
    package = {key: target.params[key] for key in _OSV_PACKAGE if key in target.params}
    if package and target.path.endswith("/v1/query"):  # OSV's API takes its question only as a POST.
        target, question = target.copy_with(query=None), {"package": package, **page}
    elif page:
        target = target.copy_merge_params(page)
    method = "POST" if question else "GET"
    with httpx.stream(
        method, target, json=question, auth=login, headers=headers, timeout=SILENCE_SECONDS, follow_redirects=True
    ) as reply:
        if reply.status_code == 304 and known:
            return None
        if reply.status_code != 200:
            failure = _BusyError if reply.status_code in (408, 429) or reply.is_server_error else httpx.HTTPError
            raise failure(f"the server answered {reply.status_code} {reply.reason_phrase}")
        total = int(reply.headers.get("Content-Length", 0))
        file.seek(0)
        file.truncate()
        for chunk in reply.iter_raw():
            file.write(chunk)
            if max(total, file.tell()) > MAX_DOWNLOAD_BYTES:
                raise httpx.HTTPError(f"it is past the limit of {MAX_DOWNLOAD_BYTES >> 20} MiB")
            if time.monotonic() > deadline:
                raise httpx.HTTPError(f"it did not finish within {TOTAL_SECONDS:g} s")
            progress(f"downloading {name}", file.tell(), total or None)
        stated = {ask: reply.headers.get(header, "") for header, ask in _VALIDATORS.items()}
        return {ask: value for ask, value in stated.items() if value and value.isascii()}
