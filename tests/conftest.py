import os

import pytest
from hypothesis import settings as hypothesis_settings

from patchwatt.settings import Settings

pytest_plugins = ["tests.support.postgres", "tests.support.pipeline"]

hypothesis_settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    """No test sees the developer's settings, home or machine lock."""
    for name in [name for name in os.environ if name.startswith("PATCHWATT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATCHWATT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATCHWATT_LOCK_DIR", str(tmp_path / "locks"))


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home", lock_dir=tmp_path / "locks", mode="emulated")
