"""The way to a guest's agent."""

from typing import Protocol

from patchwatt.guest.protocol import Stream


class GuestLost(Exception):
    """The kernel died or fell silent. The message completes "The kernel ..."."""


class Link(Stream, Protocol):
    """A stream whose `receive_line` raises GuestLost when the guest fails."""

    @property
    def console(self) -> str: ...

    def allow(self, seconds: float) -> None:
        """Set how long the agent may take over each line."""

    def stop(self) -> None:
        """From any thread. Whoever waits for a line gets an InfraError."""
