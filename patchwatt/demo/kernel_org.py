"""Downloads release tarballs and checks them against the sums published beside them."""

import re
from collections.abc import Sequence
from pathlib import Path

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from patchwatt.errors import InfraError
from patchwatt.hashing import hash_of_file
from patchwatt.progress import Progress

URL = "https://cdn.kernel.org/pub/linux/kernel/v6.x"
SUMS = "sha256sums.asc"
ATTEMPTS = 3
LARGEST_DOWNLOAD_MB = 500


def download(base_url: str, names: Sequence[str], folder: Path, progress: Progress) -> list[Path]:
    missing = [name for name in names if not (folder / name).exists()]
    # Unencoded, because the sums and a resumed download's offset are those of the file itself.
    headers = {"Accept-Encoding": "identity"}
    with httpx.Client(base_url=base_url, headers=headers, follow_redirects=True, timeout=30) as client:
        sums = _published_sums(client, folder, progress) if missing else {}
        if unlisted := [name for name in missing if name not in sums]:
            raise InfraError(f"{SUMS} does not list {' or '.join(unlisted)}.")
        for name in missing:
            _download_checked(client, folder / name, sums[name], progress)
    return [folder / name for name in names]


def _published_sums(client: httpx.Client, folder: Path, progress: Progress) -> dict[str, str]:
    file = folder / SUMS
    file.unlink(missing_ok=True)
    _fetch(client, SUMS, file, progress)
    text = file.read_text(errors="replace")
    file.unlink()
    return {name: digest for digest, name in re.findall(r"^([0-9a-f]{64}) [ *](\S+)", text, re.MULTILINE)}


def _download_checked(client: httpx.Client, target: Path, expected: str, progress: Progress) -> None:
    partial = target.with_name(f"{target.name}.partial")
    # The fault may lie in what an earlier run left, so a resumed download gets a second chance from the start.
    for _ in range(2 if partial.exists() else 1):
        _fetch(client, target.name, partial, progress)
        found = hash_of_file(partial)
        if found == expected:
            partial.replace(target)
            return
        partial.unlink()
    raise InfraError(f"{target.name} has the SHA-256 {found}, but {SUMS} says {expected}. It was discarded.")


def _fetch(client: httpx.Client, name: str, file: Path, progress: Progress) -> None:
    retrying = Retrying(
        retry=retry_if_exception(_may_pass),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_exponential(0.25),
        reraise=True,
    )
    try:
        retrying(_fetch_rest, client, name, file, progress)
    except httpx.HTTPStatusError as error:
        raise InfraError(f"{name}: the server answered {error.response.status_code}.") from error
    except httpx.HTTPError as error:
        raise InfraError(f"{name}: {error or type(error).__name__}") from error


def _may_pass(error: BaseException) -> bool:
    is_server_error = isinstance(error, httpx.HTTPStatusError) and error.response.is_server_error
    return is_server_error or isinstance(error, httpx.TransportError)


def _fetch_rest(client: httpx.Client, name: str, file: Path, progress: Progress) -> None:
    have = file.stat().st_size if file.exists() else 0
    with client.stream("GET", name, headers={"Range": f"bytes={have}-"} if have else {}) as response:
        if have and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        response.raise_for_status()
        done = have if response.status_code == httpx.codes.PARTIAL_CONTENT else 0
        length = response.headers.get("Content-Length")
        total = done + int(length) if length else None
        with file.open("ab" if done else "wb") as output:
            for chunk in response.iter_bytes():
                done += output.write(chunk)
                if max(done, total or 0) > LARGEST_DOWNLOAD_MB * 2**20:
                    file.unlink()
                    raise InfraError(f"{name} is over {LARGEST_DOWNLOAD_MB} MB, which no release of Linux is.")
                progress(f"downloading {name}", done, total)
