"""A kernel that is ready to boot."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kernel:
    """Fields name artifacts by their hash. A user's ready image has only `image`."""

    id: str
    image: str
    """The bzImage."""
    symbols: str | None = None
    """vmlinux with DWARF. Source paths are relative to the tree, whose compilation directory is `.`."""
    used_files: str | None = None
    """JSON: {source path: [the objects and generated files that use it]}."""
    config: str | None = None
    """The final `.config`."""
    warnings: tuple[str, ...] = ()
    """Changes made to the user's config, and requested options that the tree did not take."""
    modules: str | None = None
    """A tar of `lib/modules/<release>`, unstripped and indexed by depmod. None if the config has no modules."""
