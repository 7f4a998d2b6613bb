"""The steps of `workers/measure/native.sh`, which prepare a machine for one boot and clean up after it."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError, KernelError, UsageError
from patchwatt.guest.image import GuestImage
from patchwatt.host.programs import compiled
from patchwatt.host.ssh import SshHost
from patchwatt.machines.claim import reboot_limit
from patchwatt.machines.command_line import EARLY_FOLDER, CommandLine
from patchwatt.machines.variant import Variant
from patchwatt.outcomes import Outcome
from patchwatt.settings import Settings

HOLD_FILE = f"{EARLY_FOLDER}/hold"
"""While it is locked, the deadman leaves the variant running."""

_SCRIPT = BUNDLE / "workers/measure/native.sh"
_STEP_SECONDS = 1800
_REFUSED = 2


@dataclass(frozen=True)
class Installer:
    settings: Settings
    host: SshHost

    def command(self, step: str, *arguments: str) -> list[str]:
        return ["sh", self.host.put(_SCRIPT), step, *arguments]

    def do(self, step: str, *arguments: str) -> None:
        done = self.host.run(self.command(step, *arguments), _STEP_SECONDS)
        if done.status:
            error = UsageError if done.status == _REFUSED else InfraError
            raise error(f"Native mode cannot go on with {self.host.name}: {done.complaint.strip()[-2000:]}")

    def arm(self, variant: Variant, image: GuestImage, line: CommandLine, nonce: str) -> None:
        put = self.host.put
        release, kernel = release_of(variant.image), put(variant.image)
        patience = round(reboot_limit(self.settings) / 2)  # The other half is for the way back.
        self.do(
            *("stage", release, put(image.path), put(compiled(self.settings.home, "deadman"))),
            *(str(patience), line.real_init, put(variant.modules) if variant.modules else ""),
        )
        if self.settings.native_boot == "kexec":
            self.do("load", kernel, line.text)
        else:
            self.do("add_entry", kernel, line.for_grub, nonce)

    def last_log(self) -> str | None:
        """The variant's kernel log, if it lived until the deadman or somebody else shut it down."""
        done = self.host.run(["cat", f"{EARLY_FOLDER}/note"])
        return None if done.status else re.sub(r"(?m)^<\d+>", "", done.output)


def release_of(kernel: Path) -> str:
    """From the header of the x86 boot protocol."""
    with kernel.open("rb") as file:
        setup = file.read(1 << 16)
    if setup[0x202:0x206] == b"HdrS" and len(setup) >= 0x210:
        start = 0x200 + struct.unpack_from("<H", setup, 0x20E)[0]
        if found := re.match(rb"(\d[\w.+~-]*)[ \0]", setup[start:]):
            return found[1].decode()
    raise KernelError(Outcome.DID_NOT_BOOT, "The kernel is no bzImage that names its release, as native mode needs.")
