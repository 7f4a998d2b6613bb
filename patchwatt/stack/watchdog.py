"""Does for the local stack what a container's restart policy does: it starts again what has died."""

import sys
import time
from pathlib import Path

from patchwatt.errors import PatchwattError
from patchwatt.settings import Settings, load_settings
from patchwatt.stack import control
from patchwatt.stack.services import WATCHDOG

POLL_SECONDS = 10
LONGEST_PAUSE_SECONDS = 300


def watch(settings: Settings, bundle: Path) -> None:
    pause = POLL_SECONDS
    while True:
        time.sleep(pause)
        services = control.state(settings).services
        if not services[WATCHDOG]:
            return  # Its home was removed or moved. It would start a new stack there, also after every `down`.
        if dead := [name for name, is_running in services.items() if not is_running]:
            print(time.strftime("%F %T"), "starting again:", *dead)
            try:
                control.revive(settings, bundle)
            except (PatchwattError, OSError) as error:
                print(error)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if dead else POLL_SECONDS


if __name__ == "__main__":
    watch(load_settings().model_copy(update={"stack_workers": tuple(sys.argv[2:])}), Path(sys.argv[1]))
