"""The keys of a declaration, and what each may hold."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from patchwatt.suite.benchmark import MAX_WORK, Argv
from patchwatt.suite.features import FEATURES, is_path
from patchwatt.suite.shell import shell_command
from patchwatt.text import keyword, trimmed

MAX_COMMAND_CHARACTERS = 4000
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,39}")
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+")
_WHOLE_NUMBER = re.compile(r"\d{1,18}(\.0{1,2})?")


class MistakeError(Exception):
    def __init__(self, key: str, advice: str) -> None:
        super().__init__(f"{key}: {advice}")


def close_to(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(word, list(known), n=1))


def _text(value: object) -> str:
    if not isinstance(value, str) or not trimmed(value) or "\0" in value:
        raise ValueError("write some text in quotes.")
    return trimmed(value)


def _label(value: object) -> str:
    return " ".join(_text(value).split())


def _name(value: object) -> str:
    if not _NAME.fullmatch(name := keyword(_text(value))):
        raise ValueError(f'{name!r} cannot be a name. Use up to 40 letters, digits and hyphens, as in "my-shop".')
    return name


def _number(most: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        text = trimmed(str(value))
        if not _WHOLE_NUMBER.fullmatch(text) or not 1 <= (number := int(text.partition(".")[0])) <= most:
            raise ValueError(f"write a whole number from 1 to {most} in plain digits, not {text[:40]}.")
        return number

    return read


def _switch(value: object) -> bool:
    if (word := keyword(str(value))) not in ("true", "false"):
        raise ValueError("write true or false.")
    return word == "true"


def _list_of(read: Callable[[object], str]) -> Callable[[object], tuple[str, ...]]:
    return lambda value: tuple(dict.fromkeys(map(read, value if isinstance(value, list) else [value])))


def _arguments(value: object) -> Argv:
    if not isinstance(value, list) or any(type(each) not in (str, int) or "\0" in str(each) for each in value):
        raise ValueError('write a list of arguments, as in ["--size", "512"].')
    return tuple(map(str, value))


def _command(value: object) -> Argv:
    """Text is for the shell, which stops at the first line that fails."""
    argv = _arguments(value) if isinstance(value, list) else (_text(value),)
    if not argv or not argv[0]:
        raise ValueError("it names no program. Write a shell command in quotes.")
    if sum(map(len, argv)) + len(argv) > MAX_COMMAND_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_COMMAND_CHARACTERS} characters. Put it in a script, under `files`.")
    return argv if isinstance(value, list) else shell_command(argv[0])


def _measured_command(value: object) -> Argv:
    if isinstance(value, str) and trimmed(value).endswith("&"):
        raise ValueError("it ends in &, so the run would end before its work. Remove the &, or add `wait`.")
    return _command(value)


def _pattern(value: object) -> str:
    example = r"Put the count alone in parentheses, as in '(\d+) requests completed'."
    try:
        groups = re.compile(pattern := _text(value)).groups
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}. {example}") from None
    if groups != 1:
        raise ValueError(f"it has {groups} groups, and needs one. {example}")
    return pattern


def _package(value: object) -> str:
    if not _PACKAGE.fullmatch(name := _text(value).lower()):
        raise ValueError(f'{name!r} is not the name of a Debian package. List them as in ["redis-server", "curl"].')
    return name


def _need(value: object) -> str:
    if is_path(text := _text(value)):
        return text
    by_option = {option.lower(): feature for feature, option in FEATURES.items()}
    if (feature := by_option.get(word := keyword(text).replace("-", "_"), word)) not in FEATURES:
        raise ValueError(
            f"there is no feature {text!r}.{close_to(feature, FEATURES)} Name one of {', '.join(FEATURES)}, "
            "or a file under /proc, /sys or /dev that the feature brings."
        )
    return feature


READERS: Mapping[str, Callable[[object], Any]] = {
    **dict.fromkeys(("name", "group", "stressor"), _name),
    **dict.fromkeys(("description", "unit", "refused"), _label),
    **dict.fromkeys(("work", "max_work"), _number(MAX_WORK)),
    "command": _measured_command,
    **dict.fromkeys(("setup", "server", "check"), _command),
    **dict.fromkeys(("repeat", "fixed_time", "drop_caches", "unprivileged"), _switch),
    **dict.fromkeys(("files", "programs"), _list_of(_text)),
    "options": _arguments,
    "done": _pattern,
    "port": _number(65535),
    "packages": _list_of(_package),
    "needs": _list_of(_need),
}
_OTHER_WORDS = {
    **dict.fromkeys(("run", "cmd", "exec", "script"), "command"),
    **dict.fromkeys(("count", "iterations", "ops", "operations"), "work"),
    **dict.fromkeys(("verify", "pattern", "regex"), "done"),
    **dict.fromkeys(("requires", "features"), "needs"),
    **dict.fromkeys(("apt", "install", "dependencies"), "packages"),
    "prepare": "setup",
}


def read_keys(table: Mapping[str, object]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for spelled, value in table.items():
        key = keyword(spelled).replace("-", "_")
        if isinstance(value, dict):
            raise MistakeError(spelled, f"a workload has no sections. Remove [{spelled}] and keep the keys under it.")
        if key not in READERS:
            hint = close_to(_OTHER_WORDS.get(key, key), READERS) or f" The keys are {', '.join(sorted(READERS))}."
            raise MistakeError(spelled, f"there is no such key.{hint}")
        if key in values:
            raise MistakeError(key, "it is set twice. Remove one.")
        try:
            if value not in ("", []):
                values[key] = READERS[key](value)
        except ValueError as error:
            raise MistakeError(key, str(error)) from None
    return values
