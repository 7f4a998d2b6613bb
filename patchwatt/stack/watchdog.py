"""Does for the local stack what a container's restart policy does: it starts again what has died."""

import sys
import time
from pathlib import Path

from patchwatt.errors import PatchwattError
from patchwatt.settings import load_settings
from patchwatt.stack import control

POLL_SECONDS = 10

if __name__ == "__main__":
    settings = load_settings().model_copy(update={"stack_workers": tuple(sys.argv[2:])})
    while True:
        time.sleep(POLL_SECONDS)
        if dead := [name for name, is_running in control.state(settings).services.items() if not is_running]:
            print(time.strftime("%F %T"), "starting again:", *dead)
            try:
                control.revive(settings, Path(sys.argv[1]))
            except (PatchwattError, OSError) as error:
                print(error)
