"""What the runner sees of a machine, whichever way it is attached."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from patchwatt.guest.guest import Guest
from patchwatt.guest.wires import Edges
from patchwatt.host.access import Host
from patchwatt.machines.variant import Variant

Mode = Literal["native", "kvm", "emulated"]


@dataclass(frozen=True)
class Boot:
    guest: Guest
    host: Host
    """In native mode it runs the variant, and nothing that was started on it before is left."""
    qemu_pid: int | None

    def edges(self) -> Edges | None:
        """Of the window that just ended; ask in the `on_end` hook. None on this machine, whose hooks are on time."""
        return self.guest.link.edges()


class Machine(Protocol):
    """What does not apply to its mode is None."""

    @property
    def mode(self) -> Mode: ...

    @property
    def why_emulated(self) -> str | None: ...

    @property
    def qemu_version(self) -> str | None: ...

    @property
    def guest_cpu(self) -> str | None: ...

    @property
    def guest_memory_mb(self) -> int | None: ...

    @property
    def guest_options(self) -> str | None: ...

    def boot(self, variant: Variant) -> AbstractContextManager[Boot]: ...
