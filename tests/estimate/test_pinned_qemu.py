import subprocess

import pytest

from patchwatt.base.errors import InfraError
from patchwatt.estimate.pinned_qemu import PACKAGE, RELEASE, SERIES, pinned_qemu
from tests.support.mirror import TinyMirror


def test_the_installed_one_runs_with_its_own_libraries(settings):
    banner = subprocess.run([pinned_qemu(settings), "--version"], env={}, capture_output=True, text=True, check=True)
    assert f"version {SERIES}." in banner.stdout


def test_another_version_is_refused_and_leaves_nothing(settings, tmp_path):
    mirror, folder = TinyMirror(tmp_path / "mirror"), tmp_path / "share/qemu"
    settings = settings.model_copy(update=mirror.settings)
    mirror.add(PACKAGE, "11.1.0-1")
    mirror.publish(RELEASE)
    with pytest.raises(InfraError, match=rf"has QEMU 11\.1\.0-1, and profiles need {SERIES}"):
        pinned_qemu(settings, folder)
    assert not folder.exists()
    mirror.add(PACKAGE, f"{SERIES}.2-1")
    mirror.publish(RELEASE)
    assert (
        pinned_qemu(settings, folder).with_name("usr").joinpath("bin", PACKAGE).read_text() == f"{PACKAGE} {SERIES}.2-1"
    )
