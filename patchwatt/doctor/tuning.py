"""Tuning a machine until its next boot, and undoing that. The former values are on disk before anything changes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from patchwatt.doctor.switches import Switch, turn, turn_back, untuned_switches
from patchwatt.errors import InfraError, UsageError
from patchwatt.files import atomically
from patchwatt.hashing import hash_of
from patchwatt.host import state
from patchwatt.host.access import Host
from patchwatt.locks import file_lock


@dataclass(frozen=True)
class Change:
    switch: str
    was: str
    now: str


@dataclass(frozen=True)
class Tuning:
    changes: list[Change] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class _Record(BaseModel):
    boot: str | None
    switches: list[Switch]


def tune(host: Host, home: Path) -> Tuning:
    """One switch that fails does not keep the others from being turned."""
    file, result = record_file(host, home), Tuning()
    with file_lock(file.with_suffix(".lock")):
        recorded = _load(host, file)
        switches = untuned_switches(host)
        # The first value stands, also if something has turned the switch since.
        new = {switch.name: switch for switch in switches if switch.name not in recorded}
        _save(host, file, (recorded | new).values())
        for switch in switches:
            try:
                turn(host, switch)
            except InfraError as error:
                result.failures.append(str(error))
            else:
                result.changes.append(Change(switch.name, switch.shown_former, switch.tuned))
        if result.failures:
            unchanged = untuned_switches(host)
            _save(host, file, [*recorded.values(), *(switch for switch in new.values() if switch not in unchanged)])
    return result


def undo(host: Host, home: Path) -> Tuning:
    """What cannot be restored stays in the record, for another try."""
    file, result = record_file(host, home), Tuning()
    with file_lock(file.with_suffix(".lock")):
        recorded = _load(host, file)
        for switch in reversed(list(recorded.values())):
            try:
                turn_back(host, switch)
            except InfraError as error:
                result.failures.append(str(error))
            else:
                result.changes.append(Change(switch.name, switch.tuned, switch.shown_former))
                del recorded[switch.name]
        _save(host, file, recorded.values())
    return result


def record_file(host: Host, home: Path) -> Path:
    # With the place of /sys, so that a simulated machine's values never reach the real one.
    return home / "tuning" / f"{hash_of(host.name, host.locate('/sys'))[:16]}.json"


def _load(host: Host, file: Path) -> dict[str, Switch]:
    """A reboot has undone everything, and the values of before may no longer be the machine's."""
    try:
        record = _Record.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise UsageError(f"{file} is damaged. Delete it; a reboot undoes the tuning.") from None
    return {switch.name: switch for switch in record.switches} if record.boot == _boot(host) else {}


def _save(host: Host, file: Path, switches: Iterable[Switch]) -> None:
    with atomically(file) as draft:
        draft.write_text(_Record(boot=_boot(host), switches=list(switches)).model_dump_json(indent=2))


def _boot(host: Host) -> str | None:
    return state.text_of(host, "/proc/sys/kernel/random/boot_id")
