from concurrent.futures import ThreadPoolExecutor

import pytest

from patchwatt.errors import InfraError
from patchwatt.guest import image as image_module
from patchwatt.guest.image import guest_image
from patchwatt.processes import output_of


def test_it_is_a_sound_file_system_with_the_agent_and_the_tool(image):
    output_of(["e2fsck", "-fn", image.path])
    for program in ("/sbin/init", "/usr/bin/stress-ng", "/lib/libc.so.6", "/lib64/ld-linux-x86-64.so.2"):
        assert "Mode:  0755" in output_of(["debugfs", "-R", f"stat {program}", image.path])
    assert image.tools["stress-ng"] in output_of(["stress-ng", "--version"])


def test_parallel_callers_share_one_image_named_by_its_inputs(settings, image):
    def made(_):
        found = guest_image(settings)
        return found.id, found.path.stat().st_ino

    with ThreadPoolExecutor() as pool:
        [(identity, _)] = set(pool.map(made, range(3)))
    assert identity == image.id


def test_a_changed_agent_is_built_anew_and_a_failure_leaves_nothing(settings, tmp_path, monkeypatch):
    first = guest_image(settings)
    monkeypatch.setattr(image_module, "AGENT_SOURCE", tmp_path / "agent.c")
    image_module.AGENT_SOURCE.write_text("not C")
    with pytest.raises(InfraError, match="gcc failed"):
        guest_image(settings)
    assert {path.name for path in first.path.parent.iterdir()} == {first.path.name, "image.lock"}
