"""Who has stored each artifact. Installations may share a store, and none knows what another's database names."""

from patchwatt.store.interface import Store

OWNERS = "owners/"
UNKNOWN = "unknown"
"""Stands for whoever stored an artifact and left no claim, as version 0.1.0 did."""


class Owners:
    """A claim is an empty object, `owners/NAME.INSTALLATION`."""

    def __init__(self, store: Store, us: str) -> None:
        self._store, self._us = store, us

    def claim(self, name: str) -> None:
        """Call it before storing the artifact."""
        if self._us in (owners := self._of(name)):
            return
        if not owners and self._store.exists(name):
            self._store.put_bytes(f"{OWNERS}{name}.{UNKNOWN}", b"")
        self._store.put_bytes(f"{OWNERS}{name}.{self._us}", b"")

    def is_only_ours(self, name: str, *, unknown_is_us: bool = False) -> bool:
        owners = self._of(name) or {UNKNOWN}
        return owners <= ({self._us, UNKNOWN} if unknown_is_us else {self._us})

    def disclaim(self, name: str, *, unknown_is_us: bool = False) -> None:
        for owner in (self._us, UNKNOWN) if unknown_is_us else (self._us,):
            self._store.remove(f"{OWNERS}{name}.{owner}")

    def has_others(self) -> bool:
        return any(each.name.rpartition(".")[2] not in (self._us, UNKNOWN) for each in self._store.list(OWNERS))

    def _of(self, name: str) -> set[str]:
        return {each.name.rpartition(".")[2] for each in self._store.list(f"{OWNERS}{name}.")}
