"""Keeps the credentials in a URL out of names and messages."""

import re

_LOGIN = re.compile(r"([a-z][a-z0-9+]*)://([^/\s]*)@", re.I)
_SECRET = re.compile(r"([?&][^=&]*(?:token|key|secret|sig|pass|auth|credential)[^=&]*=)([^&]+)", re.I)


def without_secrets(text: str, url: str = "") -> str:
    """Git and HTTP clients quote URLs in their complaints, and may quote the password of `url` by itself."""
    text = _SECRET.sub(r"\1***", _LOGIN.sub(_without_login, text))
    login = re.match(r"\s*[^/]*://[^/:]*:([^/]+)@", url)
    return text.replace(login[1], "***") if login else text


def _without_login(login: re.Match[str]) -> str:
    """Over SSH the user's name is part of the address. Elsewhere it may be a token."""
    user = login[2].partition(":")[0]
    return f"{login[1]}://{user}@" if user and login[1].lower().endswith("ssh") else f"{login[1]}://"
