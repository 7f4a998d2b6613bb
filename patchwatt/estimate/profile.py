"""An execution profile: what one variant executes for one benchmark, from one start state of one emulator.

Hits, the heat map and instruction counts are all computed from it. It is stored as NumPy's `.npz`, with a column for
each fact and a row for each instruction. An instruction is an address and the bytes that ran there: the kernel patches
itself, and programs share addresses. Readers add rows up, so a further column, such as a call path, may split them.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from patchwatt.estimate.counts import Counts, Integers, sums_at

FORMAT = 1
"""Part of a profile's key."""

INSTRUCTIONS_PER_SECOND = 4e9
"""What a measuring machine is taken to execute. Kernel work is slower, so this errs towards keeping a change."""

_FIRST_USER_ADDRESS = 0x400000
_RECORD = np.dtype([("instruction", "V24"), ("executions", "<i8")])
_INSTRUCTION = np.dtype([("address", "<u8"), ("size", "u1"), ("code", "u1", 15)])

Loaded = Mapping[str, Mapping[str, int]]
"""The modules that were loaded, each with the addresses of its code sections if the guest told them."""


@dataclass(frozen=True)
class Profile:
    path: Path

    def column(self, name: str) -> NDArray[Any]:
        """`address`, `size`, `code` (15 bytes), `executions` (for `work` units) or `startup` (taken off those)."""
        with np.load(self.path) as columns:
            return np.asarray(columns[name])

    @property
    def work(self) -> int:
        return int(self._about["work"])

    @property
    def includes_startup(self) -> bool:
        """The benchmark cannot be asked to do less, so its work cannot be told from starting it."""
        return bool(self._about["includes_startup"])

    @property
    def modules(self) -> Loaded:
        loaded: Loaded = self._about["modules"]
        return loaded

    def kernel_counts(self) -> Counts:
        return self._in_kernel("executions")

    def declared_counts(self) -> Counts:
        """Scaled to the benchmark's declared work."""
        counts = self.kernel_counts()
        return Counts(counts.addresses, np.rint(counts.executions * self._share_declared).astype(np.int64))

    def measured_counts(self, run_seconds: float | None) -> Counts:
        """For the work that fills a measured run, which is the declared work if it has no set length.

        Two starts of one program differ a little. That does not grow with the work, so it is not multiplied.
        """
        if run_seconds is None or self.includes_startup:
            return self.declared_counts()
        counts, startup = self.kernel_counts(), self._in_kernel("startup")
        fitting = run_seconds * INSTRUCTIONS_PER_SECOND / max(1, self.column("executions").sum())
        growth = max(self._share_declared, min(fitting, self._about["max_work"] / self.work))
        factors = np.where(counts.executions > _chance_in(startup.executions), growth, self._share_declared)
        return Counts(counts.addresses, np.rint(counts.executions * factors).astype(np.int64))

    @property
    def _share_declared(self) -> float:
        return 1.0 if self.includes_startup else float(self._about["declared_work"] / self.work)

    @cached_property
    def _about(self) -> dict[str, Any]:
        return dict(json.loads(self.column("about").item()))

    def _in_kernel(self, column: str) -> Counts:
        # Linux has the upper half and loads no program below 4 MiB, where a kernel without paging lies.
        addresses = self.column("address").view(np.int64)
        inside = addresses < _FIRST_USER_ADDRESS
        return Counts.summed(addresses[inside], self.column(column)[inside])


@dataclass(frozen=True)
class NoProfile:
    """The benchmark did not do its work, so what it executed means nothing."""

    problem: str
    is_skipped: bool = False
    """The problem is a feature that the kernel lacks."""


Profiles = Mapping[str, Profile | NoProfile]
"""By benchmark."""


def made(profiles: Profiles) -> dict[str, Profile]:
    return {name: each for name, each in profiles.items() if isinstance(each, Profile)}


def packed(windows: Sequence[tuple[int, bytes]], declared_work: int, max_work: int, modules: Loaded) -> bytes:
    """From the work and the plugin's records of a run that only starts the benchmark, and of one that works."""
    (least, starting), (most, working) = windows[0], windows[-1]
    includes_startup = most <= least
    start, run = (np.frombuffer(each, _RECORD) for each in (b"" if includes_startup else starting, working))
    distinct, places = np.unique(np.append(start["instruction"], run["instruction"]), return_inverse=True)
    startup = sums_at(places[: len(start)], start["executions"], len(distinct))
    executions = sums_at(places[len(start) :], run["executions"], len(distinct)) - startup
    instructions = distinct.view(_INSTRUCTION)
    order = np.argsort(instructions["address"], kind="stable")
    columns = {name: instructions[name] for name in ("address", "size", "code")}
    columns |= {"executions": executions, "startup": startup}
    about = {"work": most if includes_startup else most - least, "declared_work": declared_work, "max_work": max_work}
    text = json.dumps(about | {"includes_startup": includes_startup, "modules": modules}, sort_keys=True)
    arrays: dict[str, Any] = {name: column[order] for name, column in columns.items()}
    np.savez_compressed(file := BytesIO(), about=np.array(text), **arrays)
    return file.getvalue()


def _chance_in(count: Integers) -> NDArray[np.float64]:
    """Two standard deviations of the difference between two counts of random events."""
    return np.asarray(2 * np.sqrt(2 * count))
