"""Downloads Linux's source: Debian's packages without root, or kernel.org's tarballs. Each is checked."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from patchwatt.errors import InfraError
from patchwatt.hashing import hash_of_file
from patchwatt.processes import output_of
from patchwatt.progress import Progress

APT_SCRATCH = "apt"

_APT = ("apt-get", "-qq", "-o", "Acquire::Retries=2", "-o", "Acquire::http::Timeout=30")
_HOOKS = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats")
KERNEL_ORG = "https://cdn.kernel.org/pub/linux/kernel/v6.x"
SUMS = "sha256sums.asc"
ATTEMPTS = 3
LARGEST_DOWNLOAD_MB = 500


def from_apt(package: str, versions: Sequence[str], folder: Path, progress: Progress) -> list[Path]:
    """apt checks each file against its signed lists. The system's own lists are not changed."""
    if not shutil.which("apt-get"):
        raise InfraError("not installed")
    wanted = {f"{package}={version}": folder / f"{package}_{version}_all.deb" for version in versions}
    scratch = folder / APT_SCRATCH
    scratch.mkdir(exist_ok=True)
    try:
        _download_missing(wanted, [], scratch, progress)
    except InfraError:
        progress("reading apt's current package lists")
        _download_missing(wanted, _fresh_lists(scratch), scratch, progress)
    return list(wanted.values())


def _download_missing(wanted: dict[str, Path], options: list[str], scratch: Path, progress: Progress) -> None:
    missing = [request for request, file in wanted.items() if not file.exists()]
    if missing:
        # One release is of no use without the other.
        output_of([*_APT, *options, "--print-uris", "download", *missing], cwd=scratch)
    for done, request in enumerate(missing, len(wanted) - len(missing)):
        progress("downloading Linux source with apt", done, len(wanted))
        output_of([*_APT, *options, "download", request], cwd=scratch)
        (scratch / wanted[request].name).replace(wanted[request])


def _fresh_lists(scratch: Path) -> list[str]:
    """The options that make apt use package lists of our own."""
    (scratch / "lists/partial").mkdir(parents=True, exist_ok=True)
    no_hooks = scratch / "apt.conf"
    no_hooks.write_text("".join(f"#clear APT::Update::{hook};\n" for hook in _HOOKS))
    options = ["-c", str(no_hooks), "-o", f"Dir::State::lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}"]
    # One broken third-party source fails the update, but the other lists are still good.
    with suppress(InfraError):
        output_of([*_APT, *options, "update"], timeout=300)
    return options


def from_kernel_org(names: Sequence[str], folder: Path, progress: Progress) -> list[Path]:
    missing = [name for name in names if not (folder / name).exists()]
    # Unencoded, because the sums and a resumed download's offset are those of the file itself.
    headers = {"Accept-Encoding": "identity"}
    with httpx.Client(base_url=KERNEL_ORG, headers=headers, follow_redirects=True, timeout=30) as client:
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
    try:
        _fetch_rest(client, name, file, progress)
    except httpx.HTTPStatusError as error:
        raise InfraError(f"{name}: the server answered {error.response.status_code}.") from error
    except httpx.HTTPError as error:
        raise InfraError(f"{name}: {error or type(error).__name__}") from error


def _may_pass(error: BaseException) -> bool:
    is_server_error = isinstance(error, httpx.HTTPStatusError) and error.response.is_server_error
    return is_server_error or isinstance(error, httpx.TransportError)


@retry(
    retry=retry_if_exception(_may_pass), stop=stop_after_attempt(ATTEMPTS), wait=wait_exponential(0.25), reraise=True
)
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
