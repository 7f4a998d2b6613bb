"""The parts of a deployment start in any order, so each waits a while for those that it needs."""

import time
from collections.abc import Callable

from patchwatt.errors import InfraError, PatchwattError

SECONDS = 300.0
_POLL_SECONDS = 1


def wait_for(check: Callable[[], object], *also: type[PatchwattError]) -> None:
    """Says each cause once, and in the end raises the last."""
    end, said = time.monotonic() + SECONDS, set()
    passing: tuple[type[PatchwattError], ...] = (InfraError, *also)
    while True:
        try:
            check()
            return
        except passing as error:
            if time.monotonic() > end:
                raise
            if str(error) not in said:
                said.add(str(error))
                print(f"Waiting: {error}", flush=True)
        time.sleep(_POLL_SECONDS)
