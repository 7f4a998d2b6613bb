"""Three kinds of error. Only infrastructure is worth another try."""

from collections.abc import Iterator
from contextlib import contextmanager

from patchwatt.base.comparison import Outcome, Side


class PatchwattError(Exception):
    exit_code = 3


class UsageError(PatchwattError):
    """Bad input. The message says what to change."""

    exit_code = 2


class InfraError(PatchwattError):
    """The machine, the network or a service failed: a full disk, a compiler killed for memory."""


class KernelError(PatchwattError):
    """A finding about a kernel or a fix, which is recorded as its outcome."""

    def __init__(self, outcome: Outcome, reason: str, log: str | None = None) -> None:
        super().__init__(reason)
        self.outcome = outcome
        self.reason = reason
        """One sentence, then the few compiler or console lines that explain it."""
        self.log = log
        """The full text of the log, if there is one."""


@contextmanager
def reading(name: object) -> Iterator[None]:
    """For a file that the user has named."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}.") from None


@contextmanager
def blaming(side: Side) -> Iterator[None]:
    """Say which side a finding is about: a kernel that was broken already is not the change's fault."""
    try:
        yield
    except KernelError as finding:
        when = "Before the change" if side == "pre" else "After the change"
        raise KernelError(finding.outcome, f"{when}: {finding.reason}", finding.log) from None
