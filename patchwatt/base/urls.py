"""Keeps the credentials in a URL out of names, messages and command lines."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

GitSettings = list[tuple[str, str]]

# The first form is a password with a slash that was not escaped. Digits before the slash would be a port.
_LOGIN = re.compile(r"([a-z][a-z0-9+]{0,20})://([^/\s:@\[]*:(?!\d*/)[^/\s@]*/[^\s@]*|[^/\s]*)@", re.I)
_SECRET = re.compile(r"([?&][^=&]*(?:token|key|secret|sig|pass|auth|credential)[^=&]*=)([^&]+)", re.I)


def without_secrets(text: str) -> str:
    """For a URL, or a complaint that quotes one."""
    return _SECRET.sub(r"\1***", _LOGIN.sub(_without_login, text))


def split_login(url: str) -> tuple[str, tuple[str, str] | None]:
    """The URL without its login, and the user and password. A token may stand in the user's place."""
    url = url.strip()
    if not (login := _LOGIN.match(url.replace(" ", "_"))):
        return url, None
    user, _, password = url[login.start(2) : login.end(2)].partition(":")
    return _without_login(login) + url[login.end() :], (unquote(user), unquote(password))


def git_variables(url: str, settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The environment in which git has these settings and the URL's login, which it gives to that host alone.

    Git passes a URL to its helpers as an argument, even one from its configuration, so it gets no login that way.
    """
    settings, variables = list(settings), {}
    address, login = split_login(url)
    if login and (site := re.match(r"https?://[^/]+", address, re.I)):
        variables = {"URL_USER": login[0], "URL_PASSWORD": login[1]}
        section = f"credential.{site[0]}"
        # An empty helper turns off the user's own, which are to answer only for a password that is not given.
        settings.append((f"{section}.helper", "") if login[1] else (f"{section}.username", login[0]))
        answer = r"""!printf 'username=%s\npassword=%s\n' "$URL_USER" "$URL_PASSWORD"; :"""
        settings.append((f"{section}.helper", answer))
    for number, (key, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables | {"GIT_CONFIG_COUNT": str(len(settings))}


def _without_login(login: re.Match[str]) -> str:
    """Over SSH the user's name is part of the address. Elsewhere it may be a token."""
    user = login[2].partition(":")[0]
    return f"{login[1]}://{user}@" if user and login[1].lower().endswith("ssh") else f"{login[1]}://"
