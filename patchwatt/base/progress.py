"""How long work tells whoever is waiting where it stands."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, activity: str, done: int = 0, total: int | None = None) -> None:
        """May be called often. `total` is None when it is unknown."""


def silent(activity: str, done: int = 0, total: int | None = None) -> None:
    """Progress that nobody watches."""
