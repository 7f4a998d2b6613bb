"""Settings: defaults, then `patchwatt.toml` in the home folder, then `PATCHWATT_<KEY>` in the environment."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


def default_home() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(os.environ.get("PATCHWATT_HOME") or Path(data, "patchwatt")).expanduser().absolute()


def _default_lock_dir() -> Path:
    # The same folder for every user and every home, or the lock would not be the machine's.
    shared = Path("/run/lock")
    return shared if shared.is_dir() and shared.stat().st_mode & 0o002 else Path("/tmp")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    home: Path = Field(default_factory=default_home)
    database_url: str | None = None
    sysfs: Path = Path("/sys")
    lock_dir: Path = Field(default_factory=_default_lock_dir)

    feeds: tuple[str, ...] = ()
    schedule: str = "@daily"
    repository: str | None = None
    branch: str = "mainline"
    since: str | None = None

    config: str = "small"
    build_jobs: int = Field(default_factory=lambda: len(os.sched_getaffinity(0)), ge=1)
    toolchain: str | None = None
    build_container: str | None = None

    qemu: str = "qemu-system-x86_64"
    mode: Literal["auto", "kvm", "emulated"] = "auto"
    guest_memory_mb: int = Field(512, ge=256)
    boot_timeout: float = Field(60, gt=0)
    run_timeout: float = Field(300, gt=0)

    benchmarks: tuple[str, ...] = ()
    threshold: int = Field(100, ge=1)
    pairs: int = Field(6, ge=5)
    margin_pct: float = Field(1, gt=0)

    lease_seconds: float = Field(60, gt=0)


def load_settings() -> Settings:
    return Settings(
        **{key: os.environ[name] for key in Settings.model_fields if (name := f"PATCHWATT_{key.upper()}") in os.environ}
    )
