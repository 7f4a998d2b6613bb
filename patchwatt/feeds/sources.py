"""What kind of source a string names, and the name under which it is stored and shown."""

import re
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from patchwatt.errors import UsageError
from patchwatt.text import storable
from patchwatt.urls import split_login, without_secrets

DEFAULT_FEEDS = (
    "https://git.kernel.org/pub/scm/linux/security/vulns.git",
    "https://github.com/nluedtke/linux_kernel_cves.git",
)

_URL = re.compile(r"([a-z][a-z0-9+]*)://(?:([^/]*)@)?([^/?#]*)([^?#]*)(\?[^#]*)?(?:#.*)?", re.I | re.S)
_SCP = re.compile(r"\w[\w.-]*@\w[\w.-]*:.+")
_FORGES = ("github.com", "gitlab.com", "codeberg.org")


def kind_of(source: str) -> Literal["local", "http", "git"]:
    url = _URL.fullmatch(split_login(source)[0])
    if not url:
        return "git" if _SCP.fullmatch(source.strip()) and not Path(source).exists() else "local"
    scheme, host, path = url[1].lower(), url[3].lower(), url[4].rstrip("/")
    if scheme in ("git", "ssh", "git+ssh", "git+http", "git+https"):
        return "git"
    if scheme in ("http", "https"):
        return "git" if path.endswith(".git") or (host in _FORGES and path.count("/") == 2) else "http"
    if scheme == "file":
        folder = local_path(source)
        return "git" if (folder / ".git").exists() or is_bare_repository(folder) else "local"
    raise UsageError(f"A feed cannot be read over {scheme}. Give a path, or an http, https, git or ssh URL.")


def local_path(source: str) -> Path:
    if not source.strip() or "\0" in source:
        raise UsageError("A feed's name is empty or unreadable. Give a file, a folder or a URL.")
    url = _URL.fullmatch(source.strip())
    return Path(unquote(url[4]) if url else source).expanduser().resolve()


def is_bare_repository(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()


def canonical(source: str) -> str:
    """An absolute path, or a URL without its credentials."""
    if kind_of(source) == "local":
        return storable(str(local_path(source)))
    url = _URL.fullmatch(split_login(source)[0])
    if not url:
        return source.strip()
    login = f"{url[2]}@" if url[2] else ""
    return storable(f"{url[1].lower()}://{login}{url[3].lower()}{url[4].rstrip('/')}{without_secrets(url[5] or '')}")
