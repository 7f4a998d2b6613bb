"""Where a machine's /sys, /proc and /dev are, which the `sysfs` setting can move."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

REAL_SYSFS = Path("/sys")
BESIDE_SYSFS = ("proc", "dev")


@dataclass(frozen=True)
class Roots:
    sysfs: Path
    """Folders `proc` and `dev` beside a replaced one replace those too."""
    is_folder: Callable[[Path], bool]

    @property
    def is_simulated(self) -> bool:
        return self.sysfs != REAL_SYSFS

    def locate(self, path: str) -> str:
        return "".join(self.split(path))

    def split(self, path: str) -> tuple[str, str]:
        """The real place of the path's top folder, and the rest."""
        return _divided(path, self._places()) or ("", path)

    def usual(self, located: str) -> str:
        return "".join(_divided(located, {place: top for top, place in self._places().items()}) or located)

    def _places(self) -> dict[str, str]:
        if not self.is_simulated:
            return {}
        beside = {f"/{top}": self.sysfs.parent / top for top in BESIDE_SYSFS}
        return {"/sys": str(self.sysfs)} | {top: str(place) for top, place in beside.items() if self.is_folder(place)}


def _divided(path: str, replacements: dict[str, str]) -> tuple[str, str] | None:
    for folder, replacement in replacements.items():
        if f"{path}/".startswith(f"{folder}/"):
            return replacement, path.removeprefix(folder)
    return None
