"""What differs between two kernels' machine code."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Spot:
    """Like instructions that one side has more of. The difference of their executions is what the change adds."""

    pre: tuple[int, ...] = ()
    post: tuple[int, ...] = ()


@dataclass(frozen=True)
class ChangedSymbol:
    name: str
    spots: tuple[Spot, ...]
    """For a function, its changed instructions: none if only registers or the order of blocks changed.
    For data, the instructions that refer to it and the functions that it newly or no longer points to."""


@dataclass(frozen=True)
class CodeDifference:
    functions: tuple[ChangedSymbol, ...] = ()
    data: tuple[ChangedSymbol, ...] = ()
    doubts: tuple[str, ...] = ()
    """Differences whose use cannot be counted."""
    modules: dict[str, "CodeDifference"] = field(default_factory=dict)
    """The modules that differ, by name. The other fields are about vmlinux."""

    @property
    def is_same(self) -> bool:
        return not (self.functions or self.data or self.doubts or self.modules)
