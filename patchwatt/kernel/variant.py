"""A variant, which is one side of a comparison: a kernel and its boot options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    repository: str
    commit: str
    config_id: str
    toolchain: str | None = None
    """Its folder or prefix. None leaves the choice to the builder."""


@dataclass(frozen=True)
class Image:
    """A kernel that is stored already, and that nobody builds again."""

    image: str
    """The kernel's id."""


@dataclass(frozen=True)
class Variant:
    kernel: Source | Image
    options: str = ""
