"""The run-time settings that tuning changes: files of the kernel, swap areas and systemd's units."""

from typing import Literal

from pydantic import BaseModel

from patchwatt.errors import InfraError
from patchwatt.host import state
from patchwatt.host.access import Host

# The last two would put the governor back.
_BACKGROUND = ("*.timer", "cron.service", "irqbalance.service", "tuned.service", "power-profiles-daemon.service")


class Switch(BaseModel, frozen=True):
    kind: Literal["file", "swap", "unit"]
    name: str
    former: str
    """A file's text, or a swap area's priority."""
    tuned: str

    @property
    def shown_former(self) -> str:
        return self.former if self.kind == "file" else "on"


def untuned_switches(host: Host) -> list[Switch]:
    """In the order in which to turn them."""
    wanted = dict.fromkeys(state.governors(host), state.STEADY_GOVERNOR) | state.TURBO_OFF | {state.NMI_WATCHDOG: "0"}
    files = [
        Switch(kind="file", name=path, former=text, tuned=wanted[path])
        for path, text in host.read(*wanted).items()
        if text and text != wanted[path]
    ]
    if host.is_simulated:
        # Its programs are the real machine's, and so is what its tree does not replace.
        return [switch for switch in files if host.locate(switch.name) != switch.name]
    units = [Switch(kind="unit", name=name, former="on", tuned="off") for name in background_units(host) or ()]
    swap = [Switch(kind="swap", name=name, former=rank, tuned="off") for name, rank in state.swap_areas(host).items()]
    return [*units, *files, *swap]


def background_units(host: Host) -> list[str] | None:
    """None without systemd."""
    done = host.run(["systemctl", "list-units", "--state=active", "--plain", "--no-legend", "--full", *_BACKGROUND])
    return None if done.status else [line.split()[0] for line in done.output.splitlines() if line.strip()]


def turn(host: Host, switch: Switch) -> None:
    if switch.kind == "file":
        host.write(switch.name, switch.tuned)
    elif switch.kind == "unit":
        _run(host, "systemctl", "stop", "--", switch.name)
    else:
        _require_room_for_swap(host)
        _run(host, "swapoff", "--", switch.name)


def turn_back(host: Host, switch: Switch) -> None:
    if switch.kind == "file":
        if state.text_of(host, switch.name) != switch.former:
            host.write(switch.name, switch.former)
    elif switch.kind == "unit":
        _run(host, "systemctl", "start", "--", switch.name)
    elif switch.name not in state.swap_areas(host):
        # A negative priority is the kernel's own choice.
        priority = () if switch.former.startswith("-") else (f"--priority={switch.former}",)
        _run(host, "swapon", *priority, "--", switch.name)


def _require_room_for_swap(host: Host) -> None:
    rows = [line.split() for line in (state.text_of(host, "/proc/meminfo") or "").splitlines()]
    kb = {row[0]: int(row[1]) for row in rows}
    if kb.get("SwapTotal:", 0) - kb.get("SwapFree:", 0) > kb.get("MemAvailable:", 0):
        raise InfraError("Swap holds more than fits into memory, so it stays on. Close some programs.")


def _run(host: Host, *command: str) -> None:
    done = host.run(command, timeout=600)
    if done.status:
        raise InfraError(f"`{' '.join(command)}` failed: {done.complaint.strip()}")
