"""The two sides of a comparison."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from patchwatt.base.errors import KernelError

Side = Literal["pre", "post"]

SIDES: tuple[Side, Side] = ("pre", "post")


@contextmanager
def blaming(side: Side) -> Iterator[None]:
    """Say which side a finding is about: a kernel that was broken already is not the change's fault."""
    try:
        yield
    except KernelError as finding:
        when = "Before the change" if side == "pre" else "After the change"
        raise KernelError(finding.outcome, f"{when}: {finding.reason}", finding.log) from None
