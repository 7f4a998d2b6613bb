"""The command line with which a machine boots a variant: its own, ours and the variant's options."""

import re
from dataclasses import dataclass

from patchwatt.errors import UsageError
from patchwatt.guest.boot import joined_options

EARLY_FOLDER = "/lib/patchwatt-native"
"""As in `workers/measure/native.sh`."""

_NONCE = "patchwatt.boot="
_WORD = re.compile(r'(?:[^\s"]|"[^"]*"?)+')
_REBOOT_ON_FAILURE = ("oops=panic", "panic=10", "rd.shell=0", "rd.emergency=reboot")  # The last two are for dracut.
# These keep ticks off a host's isolated cores. In the kernel under test they would tax each system call with context
# tracking, and move RCU's deferred work to other CPUs, out of the figure.
_TICKLESS = re.compile(r"nohz[-_]full=|rcu[-_]nocb")
_THE_LOADERS = ("BOOT_IMAGE=", "initrd=", "init=")


@dataclass(frozen=True)
class CommandLine:
    text: str
    real_init: str
    """Ours starts the deadman, and then this."""

    @classmethod
    def of(cls, own: str, options: str, nonce: str) -> "CommandLine":
        if options.count('"') % 2:
            raise UsageError(f"The kernel options {options!r} open a quote and do not close it.")
        (own_words, own_rest), (words, rest) = _halves(own), _halves(options)
        own_words = [re.sub(r"^(isolcpus=(?:[a-z_]+,)*?)nohz,", r"\1", word) for word in own_words]
        own_words = [word for word in own_words if not _TICKLESS.match(word)]
        every = [*own_words, *_REBOOT_ON_FAILURE, *words]  # The last of a name counts.
        inits = [word.replace('"', "").removeprefix("init=") for word in every if word.startswith("init=")]
        kept = [word for word in every if not word.startswith(_THE_LOADERS)]
        for_init = ["--", *own_rest, *rest] if own_rest or rest else []
        text = joined_options([*kept, f"init={EARLY_FOLDER}/init", _NONCE + nonce, *for_init], "")
        return cls(text, inits[-1] if inits else "/sbin/init")

    @property
    def for_grub(self) -> str:
        """GRUB puts the kernel's quotes back around a word with a space."""
        return " ".join("'" + word.replace("'", r"'\''") + "'" for word in _unquoted(self.text))

    def missing_from(self, running: str) -> list[str]:
        found = _unquoted(running.replace("\\", ""))  # GRUB adds backslashes.
        return [word for word in _unquoted(self.text.replace("\\", "")) if word not in found]


def nonce_in(command_line: str) -> str | None:
    return next((word.removeprefix(_NONCE) for word in command_line.split() if word.startswith(_NONCE)), None)


def _halves(line: str) -> tuple[list[str], list[str]]:
    """The kernel's words, and those after `--`, which are init's."""
    words = _WORD.findall(line)
    cut = words.index("--") if "--" in words else len(words)
    return words[:cut], words[cut + 1 :]


def _unquoted(line: str) -> list[str]:
    return [word.replace('"', "") for word in _WORD.findall(line)]
