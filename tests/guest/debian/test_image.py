import hashlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.processes import output_of
from patchwatt.guest.debian.ext4 import FREE_BYTES, make_ext4
from patchwatt.guest.image import Images, guest_image, keep_in_use, renewed_image
from patchwatt.guest.suite.catalog import Needs

PAGE = b"<html><body>Please sign in</body></html>".ljust(200)
TWO_TOOLS = Needs(frozenset({"stress-ng", "sysbench"}), {}, {})


@pytest.fixture
def own(settings, mirror):
    """A cache of its own, which only shares the compiled programs."""
    (settings.guest_cache / "programs").mkdir(parents=True, exist_ok=True)
    (settings.home / "guest").mkdir(parents=True)
    (settings.home / "guest/programs").symlink_to(settings.guest_cache / "programs")
    return settings.model_copy(update=mirror.settings | {"guest_cache": None})


def inside(image, request):
    return output_of(["debugfs", "-R", request, image])


def test_one_sound_sparse_image_serves_all_callers_and_needs_no_mirror(own, mirror):
    with ThreadPoolExecutor() as pool:
        image, *others = pool.map(lambda _: Images(own).get(TWO_TOOLS), range(3))
    assert others == [image] * 2
    output_of(["e2fsck", "-fn", image.path])
    assert image.path.stat().st_size > FREE_BYTES > 50 * 512 * image.path.stat().st_blocks
    assert "Mode:  0755" in inside(image.path, "stat /sbin/init")
    assert image.tools["sysbench"] == "1.0" and "sysbench 1.0 " in inside(image.path, "cat /etc/patchwatt/packages")
    # What Linux 4.0 knows, less whatever starts a kernel thread after mounting.
    known = "has_journal ext_attr dir_index filetype extent flex_bg sparse_super large_file dir_nlink extra_isize"
    assert re.search(r"features: +(.*)", inside(image.path, "stats -h"))[1].split() == known.split()
    shutil.rmtree(mirror.folder)
    shutil.rmtree(own.home / "guest/packages")
    assert Images(own).get(TWO_TOOLS) == image


def test_root_owns_every_file_and_the_hosts_clock_leaves_no_trace(tmp_path):
    files = [tmp_path / "root" / name for name in ("a", 'b "c"', "d\ne")]
    files[0].parent.mkdir()
    for file in files:
        file.touch()
        os.utime(file, (5, 5))
        if os.getuid() == 0:
            os.chown(file, 70000, 70000)
    make_ext4(tmp_path / "image", tmp_path / "root", "0" * 32)
    for inode in (2, 12, 13, 14):
        facts = inside(tmp_path / "image", f"stat <{inode}>")
        assert re.search(r"User: +0 +Group: +0 ", facts)
        assert set(re.findall(r"time: (0x\w+)", facts)) == {f"{10**9:#x}"}


def test_a_page_in_place_of_a_package_costs_only_that_package(own, mirror, web):
    own = own.model_copy(update={"debian_mirror": web.url})
    served = mirror.folder / "pool/sysbench_1.0_amd64.deb"
    good, cached = served.read_bytes(), own.home / "guest/packages" / served.name
    served.write_bytes(page := PAGE.ljust(len(good)))
    image = Images(own).get(TWO_TOOLS)
    assert Images(own).get(TWO_TOOLS) == image
    assert web.asked.count(f"/pool/{served.name}") == 3

    [reason] = image.missing.values()
    hashes = [hashlib.sha256(content).hexdigest() for content in (good, page)]
    assert all(part in reason for part in (served.name, *hashes, f"Put a good copy at {cached}"))
    assert not cached.exists() and "sysbench" not in inside(image.path, "ls /usr/bin")
    assert inside(image.path, "cat /usr/bin/stress-ng") == "stress-ng 1.0"

    cached.write_bytes(PAGE)
    assert Images(own).get(TWO_TOOLS, retry=True).id == image.id, "a bad copy is no better"
    cached.write_bytes(good)
    mended = Images(own).get(TWO_TOOLS, retry=True)
    assert not mended.missing and mended.id != image.id


def test_without_a_base_package_there_is_no_image_until_it_is_tried_again(own, mirror):
    served = mirror.folder / "pool/dash_1.0_amd64.deb"
    good = served.read_bytes()
    served.write_bytes(PAGE)
    with pytest.raises(InfraError, match=r"cannot do without dash.*Failed to fetch"):
        Images(own).get(TWO_TOOLS)
    served.write_bytes(good)
    assert "dash" in Images(own).get(TWO_TOOLS).tools


def test_a_release_may_lack_a_tool_until_an_update(own, mirror):
    mirror.drop("sysbench")
    mirror.publish()
    assert Images(own).get(TWO_TOOLS).missing["sysbench"].endswith("Unable to locate package sysbench")
    mirror.add("sysbench")
    mirror.publish()
    assert renewed_image(own, update=False).missing
    assert not renewed_image(own, update=True).missing
    assert Images(own).get(TWO_TOOLS).missing == {}


@pytest.mark.parametrize(("typed", "meant"), [("redis-sever", "redis-server"), ("apache2", "apache2-bin")])
def test_a_workloads_unknown_package_gets_a_suggestion(settings, tmp_path, typed, meant):
    file = tmp_path / "mine.toml"
    file.write_text(f'packages = ["{typed}"]\ncommand = "true"\nrepeat = true\nwork = 1\nunit = "run"\n')
    with pytest.raises(UsageError, match=rf"mine.toml: packages: .* no package '{typed}'. Did you mean {meant}\?"):
        guest_image(settings.model_copy(update={"workloads": (file,)}))


def test_a_users_program_that_does_not_compile_is_named(settings, tmp_path):
    (tmp_path / "mine.c").write_text("not C")
    with pytest.raises(UsageError, match=r"mine\.c does not compile"):
        Images(settings).get(Needs(frozenset(), {}, {"mine": tmp_path / "mine.c"}))


def test_old_images_are_removed_unless_in_use(tmp_path, monkeypatch):
    (tmp_path / ".partial-killed").mkdir()
    files = [tmp_path / name for name in ("booted", "old", "newer", "newest")]
    for file in files:
        file.touch()
    with keep_in_use(files[0]):
        for age, file in enumerate(files):
            os.utime(file, (age, age))
        monkeypatch.setattr("patchwatt.guest.image.IMAGES_KEPT", 2)
        keep_in_use(files[-1]).close()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["booted", "newer", "newest"]
