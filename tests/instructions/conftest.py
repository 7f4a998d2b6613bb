from functools import cache

import pytest

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.built import Kernel
from patchwatt.settings import Settings
from tests.support import tiny


class Lab:
    def __init__(self, folder):
        self.settings = Settings(home=folder / "a home, with=commas", lock_dir=folder / "locks", build_jobs=2)
        self.artifacts = Artifacts(folder / "artifacts")
        self._folder = folder
        self.kernel = cache(self._build)

    def _build(self, *edits):
        folder = self._folder / f"kernel-{self.kernel.cache_info().currsize}"
        image = self.artifacts.add_file(tiny.kernel_with(folder, *edits))
        return Kernel(image, image, self.artifacts.add_file(folder / "out/vmlinux"), self.artifacts.add_bytes(b"{}"))


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("instructions"))
