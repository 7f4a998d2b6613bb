"""Tuning a machine until its next boot, and undoing that. The former values are on disk before anything changes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.files import atomically, file_lock, hash_of
from patchwatt.base.host import state
from patchwatt.base.host.access import Host

# The last two would put the governor back.
_BACKGROUND = ("*.timer", "cron.service", "irqbalance.service", "tuned.service", "power-profiles-daemon.service")
_SECONDS = 600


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


def _turn(host: Host, switch: Switch) -> None:
    if switch.kind == "file":
        host.write(switch.name, switch.tuned)
    elif switch.kind == "unit":
        host.output_of(["systemctl", "stop", "--", switch.name], f"stop {switch.name}", _SECONDS)
    else:
        _require_room_for_swap(host)
        host.output_of(["swapoff", "--", switch.name], "turn swap off", _SECONDS)


def _turn_back(host: Host, switch: Switch) -> None:
    if switch.kind == "file":
        if host.text_of(switch.name) != switch.former:
            host.write(switch.name, switch.former)
    elif switch.kind == "unit":
        host.output_of(["systemctl", "start", "--", switch.name], f"start {switch.name}", _SECONDS)
    elif switch.name not in state.swap_areas(host):
        # A negative priority is the kernel's own choice.
        priority = () if switch.former.startswith("-") else (f"--priority={switch.former}",)
        host.output_of(["swapon", *priority, "--", switch.name], "turn swap on", _SECONDS)


def _require_room_for_swap(host: Host) -> None:
    rows = [line.split() for line in (host.text_of("/proc/meminfo") or "").splitlines()]
    kb = {row[0]: int(row[1]) for row in rows}
    if kb.get("SwapTotal:", 0) - kb.get("SwapFree:", 0) > kb.get("MemAvailable:", 0):
        raise InfraError("Swap holds more than fits into memory, so it stays on. Close some programs.")


_RECORD = TypeAdapter(list[Switch])


@dataclass(frozen=True)
class Change:
    switch: str
    was: str
    now: str


@dataclass(frozen=True)
class Tuning:
    changes: list[Change] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def tune(host: Host, home: Path) -> Tuning:
    """One switch that fails does not keep the others from being turned."""
    file, result = record_file(host, home), Tuning()
    with file_lock(file.with_name("lock")):
        recorded = _load(file)
        switches = untuned_switches(host)
        # The first value stands, also if something has turned the switch since.
        new = {switch.name: switch for switch in switches if switch.name not in recorded}
        _save(file, (recorded | new).values())
        for switch in switches:
            try:
                _turn(host, switch)
            except InfraError as error:
                result.failures.append(str(error))
            else:
                result.changes.append(Change(switch.name, switch.shown_former, switch.tuned))
        if result.failures:
            unchanged = untuned_switches(host)
            _save(file, [*recorded.values(), *(switch for switch in new.values() if switch not in unchanged)])
    return result


def undo(host: Host, home: Path) -> Tuning:
    """What cannot be restored stays in the record, for another try."""
    file, result = record_file(host, home), Tuning()
    with file_lock(file.with_name("lock")):
        recorded = _load(file)
        for switch in reversed(list(recorded.values())):
            try:
                _turn_back(host, switch)
            except InfraError as error:
                result.failures.append(str(error))
            else:
                result.changes.append(Change(switch.name, switch.tuned, switch.shown_former))
                del recorded[switch.name]
        _save(file, recorded.values())
    return result


def record_file(host: Host, home: Path) -> Path:
    """One for each boot: a reboot undoes everything, and the values of before may no longer be the machine's."""
    boot = host.text_of("/proc/sys/kernel/random/boot_id")
    # With the place of /sys, so that a simulated machine's values never reach the real one.
    return home / "tuning" / f"{hash_of(host.name, boot, host.locate('/sys'))[:16]}.json"


def _load(file: Path) -> dict[str, Switch]:
    try:
        return {switch.name: switch for switch in _RECORD.validate_json(file.read_bytes())}
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise UsageError(f"{file} is damaged. Delete it; a reboot undoes the tuning.") from None


def _save(file: Path, switches: Iterable[Switch]) -> None:
    with atomically(file) as draft:
        draft.write_bytes(_RECORD.dump_json(list(switches), indent=2))
