"""What a kernel command line asks of each mitigation."""

from patchwatt.mitigations.table import Mitigation, table

ALL_OFF = "mitigations=off"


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
