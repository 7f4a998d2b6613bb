"""`workers/mitigations.toml`, whose head explains the fields, and what a command line asks of each mitigation."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from patchwatt.base.files import BUNDLE

ALL_OFF = "mitigations=off"


@dataclass(frozen=True)
class Option:
    name: str
    design: str
    mode: str | None = None
    needs: str | None = None
    is_word: bool = True
    """False if the way to ask for it is to leave out the word that turns it off."""
    disables_smt: bool = False


@dataclass(frozen=True)
class Mitigation:
    name: str
    about: str
    options: dict[str, Option]
    file: str | None = None
    part: str | None = None
    log: str | None = None
    off: str | None = None
    """None if it is off by default."""
    also_off: list[str] = field(default_factory=list)
    modes: dict[str, str] = field(default_factory=dict)
    obstacles: dict[str, str] = field(default_factory=dict)
    unclear: str | None = None
    otherwise: str = "the kernel left it off"
    switch: str | None = None
    forcible: bool = False
    only_with_flag: str | None = None
    forced_by: list[str] = field(default_factory=list)
    left_out_by_herzog: bool = False


@dataclass(frozen=True)
class Table:
    designs: dict[str, str]
    mitigations: dict[str, Mitigation]
    off: str
    half_on: str
    complaint: str
    obstacles: dict[str, str]

    def on_one_switch(self, mitigation: Mitigation) -> list[Mitigation]:
        """Itself included."""
        shared = [each for each in self.mitigations.values() if each.switch and each.switch == mitigation.switch]
        return shared or [mitigation]


@cache
def table() -> Table:
    declared = tomllib.loads((BUNDLE / "workers/mitigations.toml").read_text())
    mitigations = {name: _mitigation(name, **fields) for name, fields in declared["mitigation"].items()}
    return Table(declared["designs"], mitigations, **declared["common"])


def _mitigation(name: str, options: dict[str, dict[str, Any]], **fields: Any) -> Mitigation:
    return Mitigation(name, options={word: Option(word, **rest) for word, rest in options.items()}, **fields)


def mentions_mitigations(options: str) -> bool:
    has_own_word = any(wish_for(each, options) for each in table().mitigations.values())
    return has_own_word or any(word.startswith("mitigations=") for word in options.split())


def wish_for(mitigation: Mitigation, options: str) -> str | None:
    """The word that sets it, with every way to say off spelled as the table does. None for the kernel's default."""
    words = options.split()
    own = [word for word in words if word.startswith(f"{mitigation.name}=") or _is_off(mitigation, word)]
    if not own:
        return mitigation.off if ALL_OFF in words else None
    return mitigation.off if _is_off(mitigation, own[-1]) else own[-1]


def _is_off(mitigation: Mitigation, word: str) -> bool:
    return word in (mitigation.off, *mitigation.also_off, f"{mitigation.name}=off")
