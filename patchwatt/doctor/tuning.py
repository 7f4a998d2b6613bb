"""Tuning a machine until its next boot, and undoing that. The former values are on disk before anything changes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from patchwatt.doctor.switches import Switch, turn, turn_back, untuned_switches
from patchwatt.errors import InfraError, UsageError
from patchwatt.files import atomically
from patchwatt.hashing import hash_of
from patchwatt.host import state
from patchwatt.host.access import Host
from patchwatt.locks import file_lock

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
                turn(host, switch)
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
                turn_back(host, switch)
            except InfraError as error:
                result.failures.append(str(error))
            else:
                result.changes.append(Change(switch.name, switch.tuned, switch.shown_former))
                del recorded[switch.name]
        _save(file, recorded.values())
    return result


def record_file(host: Host, home: Path) -> Path:
    """One for each boot: a reboot undoes everything, and the values of before may no longer be the machine's."""
    boot = state.text_of(host, "/proc/sys/kernel/random/boot_id")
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
