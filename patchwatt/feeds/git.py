"""A feed in a git repository: mirrored once, fetched incrementally, and read without a checkout."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import tenacity

from patchwatt.errors import InfraError
from patchwatt.feeds import download
from patchwatt.feeds.archives import check_file_size
from patchwatt.feeds.sources import canonical
from patchwatt.files import atomically
from patchwatt.hashing import hash_of
from patchwatt.locks import file_lock
from patchwatt.processes import child, output_of
from patchwatt.progress import Progress
from patchwatt.urls import git_variables, split_login, without_secrets

_REF = "refs/heads/feed"
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def update_mirror(url: str, cache: Path, progress: Progress) -> tuple[Path, str]:
    """The mirror of the default branch, and the id of its tree."""
    name = canonical(url)
    mirror = cache / f"{hash_of(name)[:16]}.git"
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(InfraError),
        stop=tenacity.stop_after_attempt(download.ATTEMPTS) | tenacity.stop_after_delay(download.TOTAL_SECONDS),
        wait=tenacity.wait_exponential(download.FIRST_PAUSE_SECONDS),
        reraise=True,
    )
    with file_lock(mirror.with_suffix(".lock"), on_wait=lambda: progress(f"waiting for another fetch of {name}")):
        if not mirror.exists():
            with atomically(mirror) as fresh:
                output_of(["git", "init", "--quiet", "--bare", fresh], env=_environment())
        (mirror / f"{_REF}.lock").unlink(missing_ok=True)  # left by a fetch that was killed
        progress(f"fetching {name}")
        try:
            retrying(_fetch, mirror, url.strip().removeprefix("git+"))
        except InfraError as error:
            raise InfraError(f"Cannot fetch {name}, so nothing was changed. {without_secrets(str(error))}") from None
        return mirror, tree_of(mirror, _REF)


def tree_of(git_dir: Path, ref: str) -> str:
    return output_of(
        ["git", "--git-dir", git_dir, "rev-parse", "--verify", f"{ref}^{{tree}}"], env=_environment()
    ).strip()


def files_of(git_dir: Path, tree: str, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    git: list[str | Path] = ["git", "--git-dir", git_dir]
    paths = []
    with tempfile.TemporaryFile() as requests:
        for entry in output_of([*git, "ls-tree", "-r", "-z", tree], env=_environment()).split("\0"):
            details, _, path = entry.partition("\t")
            if details.startswith("100") and is_wanted(path):  # not links or submodules
                paths.append(path)
                requests.write(f"{details.split()[2]}\n".encode())
        requests.seek(0)
        command = [*git, "cat-file", "--batch", "--buffer"]
        with child(command, stdin=requests, stdout=subprocess.PIPE, env=_environment()) as process:
            assert process.stdout
            for path in paths:
                header = process.stdout.readline().split()
                size = int(header[2]) if len(header) == 3 else 0
                check_file_size(path, size)
                data = process.stdout.read(size)
                if len(header) != 3 or process.stdout.read(1) != b"\n":
                    raise InfraError(f"git cannot read {path} from {git_dir}. If that is a mirror, delete it.")
                yield path, data


def _fetch(mirror: Path, url: str) -> None:
    config = {
        "remote.feed.url": split_login(url)[0],
        "http.lowSpeedLimit": "1",
        "http.lowSpeedTime": f"{download.SILENCE_SECONDS:.0f}",
        "credential.interactive": "false",
        "gc.autoDetach": "false",
    }
    environment = _environment()
    count = int(environment.get("GIT_CONFIG_COUNT") or 0)
    inherited = [(environment[f"GIT_CONFIG_KEY_{n}"], environment[f"GIT_CONFIG_VALUE_{n}"]) for n in range(count)]
    output_of(
        ["git", "--git-dir", mirror, "fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "feed", f"+HEAD:{_REF}"],
        env=environment | git_variables(url, [*inherited, *config.items()]),
        timeout=download.TOTAL_SECONDS,
    )


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}
    ssh = f"ssh -o BatchMode=yes -o ConnectTimeout={download.SILENCE_SECONDS:.0f}"
    return {"GIT_SSH_COMMAND": ssh, **inherited, "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "LC_ALL": "C"}
