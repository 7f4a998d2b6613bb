"""A kernel with its boot options."""

from dataclasses import dataclass
from pathlib import Path

from patchwatt.guest.image import GuestImage


@dataclass(frozen=True)
class Variant:
    kernel_id: str
    image: Path
    options: str
    root: GuestImage
    """The guest's disk, with this kernel's modules."""
    modules: Path | None = None
    """The tar of those modules, for a machine that boots the kernel itself."""
