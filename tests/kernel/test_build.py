import dataclasses
import json
import os
import shutil
import tarfile

import pytest

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import InfraError, KernelError
from patchwatt.base.files import BUNDLE
from patchwatt.base.processes import output_of
from patchwatt.base.settings import Settings
from patchwatt.base.store.artifacts import Artifacts
from patchwatt.kernel import workspace
from patchwatt.kernel.build import build_kernel
from patchwatt.kernel.config import load_config
from patchwatt.kernel.increment import begin_increment
from patchwatt.kernel.recipe import Edit, Quirk, recipe_for
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.workspace import Workspace, work_folders
from tests.support import tiny


class Builder:
    def __init__(self, folder, settings):
        self.linux = tiny.TinyLinux.create(folder / "linux")
        self.repository = Repository.open(settings.home, self.linux.path)
        self.artifacts = Artifacts(folder / "artifacts")
        self.settings = settings
        self.reports = []

    def __call__(self, ref="v6.1", config="small", *, progress=None, change=None, **update):
        settings = self.settings.model_copy(update=update)
        commit = self.repository.resolve(ref)
        recipe = dataclasses.replace(recipe_for(settings, self.repository, commit, load_config(config)), **change or {})
        self.reports.clear()
        progress = progress or (lambda *report: self.reports.append(report))
        return build_kernel(settings, self.artifacts, self.repository, commit, recipe, progress)

    @property
    def compiled(self):
        return max(report[1] for report in self.reports[:-2] if report[0] == "compiling")

    @property
    def objects(self):
        return work_folders(self.settings.home)[-1].objects

    def commit(self, *edits):
        return self.linux.commit(*edits, parent="v6.1")

    def read(self, artifact):
        return self.artifacts.path(artifact).read_text()


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builder")
    return Builder(folder, Settings(home=folder / "home"))


@pytest.fixture
def build(builder, monkeypatch):
    """Tests share one warm home, as real builds do."""
    monkeypatch.setenv("CCACHE_DIR", str(builder.settings.home / "ccache"))
    return builder


def test_a_neighbour_costs_one_object_and_going_back_gives_the_same_bytes(build):
    base = build()
    fixed = build(build.commit(tiny.HOT_FIX))
    assert ("configuring",) not in build.reports and build.compiled == 1
    assert fixed.image != base.image
    assert build() == base
    assert json.loads(build.read(base.used_files))["include/linux/sched.h"] == ["kernel/fork.o"]
    assert base.modules is None


def test_bytes_depend_on_neither_home_nor_cache_nor_environment(build, tmp_path, monkeypatch, tmp_path_factory):
    base = build()
    monkeypatch.setattr(workspace, "ELSEWHERE", tmp_path_factory.mktemp("elsewhere"))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "empty cache"))
    monkeypatch.setenv("MAKEFLAGS", "--just-print")
    assert build(home=tmp_path / "my home: ü") == base
    assert ("configuring",) in build.reports and build.compiled > 10
    assert (tmp_path / "my home: ü/builds-elsewhere/work").is_dir()
    lines = output_of(["readelf", "--debug-dump=info,line", build.artifacts.path(base.symbols)])
    assert ": kernel/fork.c" in lines and str(tmp_path) not in lines


def test_a_changed_kconfig_is_configured_from_scratch(build):
    build(config="paper")
    name = '\tbool "SonicBlue Optimized MPEG File System support"'
    commit = build.commit(tiny.Edit("omfs: build by default", "Kconfig", name, f"{name}\n\tdefault y"))
    assert "CONFIG_OMFS_FS=y" in build.read(build(commit, "paper").config)


def test_the_users_fragment_is_built_and_what_was_lost_is_listed(build, tmp_path):
    (tmp_path / "mine").write_text("CONFIG_OMFS_FS=y\nCONFIG_NO_SUCH_THING=y\n# CONFIG_TMPFS is not set\n")
    kernel = build(config=str(tmp_path / "mine"))
    assert "fs/omfs/inode.c" in json.loads(build.read(kernel.used_files))
    assert "CONFIG_NO_SUCH_THING=y did not survive olddefconfig, which made it n." in kernel.warnings
    assert "CONFIG_TMPFS was changed from n to y: the guest's programs need it." in kernel.warnings


@pytest.mark.parametrize(
    ("edit", "quote"),
    [
        (tiny.DOES_NOT_COMPILE, r"\nnet/ipv4/udp.c:\d+:\d+: error: 'no_such_lock' undeclared"),
        (dataclasses.replace(tiny.DOES_NOT_COMPILE, new="\tvoid gone(void); gone();\n\tudp_checksum = "), "to `gone'"),
    ],
    ids=["compiler", "linker"],
)
def test_a_failure_is_quoted_and_spoils_nothing(build, edit, quote):
    base = build()
    with pytest.raises(KernelError, match=quote) as failure:
        build(build.commit(edit))
    assert failure.value.outcome is Outcome.DID_NOT_COMPILE
    assert build() == base


def test_an_interrupted_build_never_links_an_unfinished_object(build):
    build()
    fix = build.commit(tiny.HOT_FIX)
    wrong = (build.objects / "net/core/sock.o").read_bytes()
    fixed = build(fix)
    build()

    def interrupt(activity, done=0, total=None):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(fix, progress=interrupt)
    # What a SIGKILL can leave: an object that links, is newer than its source, and is not the finished one.
    (build.objects / "net/core/.sock.o.cmd").write_text("cmd_net/core/sock.o := gcc -Wp,-MMD,x.d\n")
    (build.objects / "net/core/sock.o").write_bytes(wrong)
    assert build(fix) == fixed
    assert build.compiled == 1


def test_a_damaged_folder_is_rebuilt_and_not_blamed_on_the_source(build):
    base = build()
    (build.objects / "fs/pipe.o").write_bytes(b"\x7fELF\x01")
    assert build() == base


def test_a_quirk_is_applied_without_costing_a_rebuild_each_time(build):
    edit = Edit("include/linux/sched.h", "PID_MAX 32768", "PID_MAX 16384")
    mended = {"quirks": (Quirk("limit", "", "", ("6.1", "6.1"), edit.path, edits=(edit,)),)}
    base = build()
    first = build(change=mended)
    assert build(change=mended) == first and build.compiled == 0
    assert build() == base
    assert build(change=mended) == first
    assert build(build.commit(tiny.MACRO_FIX)).image == first.image != base.image


def test_a_container_command_runs_the_build(build, tmp_path):
    container = tmp_path / "container"
    container.write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/mounted; shift; exec "$@"\n')
    container.chmod(0o755)
    assert build(build_container=f"{container} {{folder}}").image == build().image
    assert str(build.objects.parents[1]) in (tmp_path / "mounted").read_text().split()


def test_a_builder_with_another_compiler_refuses(build):
    toolchain = dataclasses.replace(
        recipe_for(build.settings, build.repository, build.linux.base, load_config("small")).toolchain,
        name="gcc 2.95",
        packages=(),
    )
    with pytest.raises(InfraError, match=r"planned for gcc 2\.95"):
        build(change={"toolchain": toolchain})


def test_a_work_folder_can_be_removed_unless_it_is_in_use(build, settings):
    removed = set()
    build(home=settings.home, progress=lambda *_: removed.update(map(Workspace.remove, work_folders(settings.home))))
    (folder,) = work_folders(settings.home)
    assert removed == {0}
    assert folder.remove() > 50_000
    assert work_folders(settings.home) == []


@pytest.mark.skipif(not shutil.which("depmod", path=f"{os.defpath}:/usr/sbin:/sbin"), reason="kmod is not installed")
def test_modules_are_packed_with_their_index(build):
    rules = """modules:
\t$(CC) $(KBUILD_CFLAGS) -c -o omfs.ko $(srctree)/fs/omfs/inode.c
modules_install:
\tinstall -D omfs.ko $(INSTALL_MOD_PATH)/lib/modules/6.1.0/kernel/omfs.ko
\tln -s $(CURDIR) $(INSTALL_MOD_PATH)/lib/modules/6.1.0/build
\t$(DEPMOD) -b $(INSTALL_MOD_PATH) 6.1.0"""
    commit = build.commit(
        tiny.insertion("add modules", "scripts/Makefile.build", "kernelversion kernelrelease:", rules),
        tiny.insertion("", "scripts/kconfig.awk", "END {", 'END { print "CONFIG_MODULES=y\\nCONFIG_OMFS=m" }'),
    )
    kernel = build(commit)
    with tarfile.open(build.artifacts.path(kernel.modules)) as tar:
        assert tar.extractfile("lib/modules/6.1.0/modules.dep").read() == b"kernel/omfs.ko:\n"
        assert b".debug_line" in tar.extractfile("lib/modules/6.1.0/kernel/omfs.ko").read()
        assert "lib/modules/6.1.0/build" not in tar.getnames()
        assert {(entry.mtime, entry.uid, entry.uname) for entry in tar} == {(0, 0, "")}


@pytest.mark.parametrize(
    ("edit", "folders"),
    [(tiny.HOT_FIX, ". net net/core"), (tiny.MACRO_FIX, None)],
    ids=["source", "header"],
)
def test_only_a_change_to_c_files_takes_the_shortcut(build, edit, folders):
    build()
    commit = build.repository.resolve(build.commit(edit))
    recipe = recipe_for(build.settings, build.repository, commit, load_config("small"))
    folder = Workspace(workspace.work_folder_of(build.settings.home, recipe))
    folder.check_out(build.repository, commit, recipe)
    increment = begin_increment(folder, build.repository, recipe)
    assert increment.allows_shortcut == bool(folders)
    if folders:
        assert f"WANTED_FOLDERS={folders}" in increment.shortcut()
        assert not increment.is_built()
    assert begin_increment(folder, build.repository, recipe) is None, "the build that began did not finish"


@pytest.mark.parametrize(
    ("folder", "is_visited"),
    [("net", True), ("net/core", True), ("net/ipv4", False), ("fs", False), ("arch/x86/boot", True), (".", True)],
)
def test_the_shortcut_skips_only_folders_of_plain_objects(tmp_path, folder, is_visited):
    (tmp_path / "Makefile").write_text("all:\n\t@echo visited\n")
    command = ["env", "WANTED_FOLDERS=net net/core", "sh", BUNDLE / "workers/builder/make-some", f"obj={folder}"]
    assert ("visited" in output_of(command, cwd=tmp_path)) == is_visited


def test_the_cache_does_not_hide_a_change_to_an_included_binary(tmp_path):
    (tmp_path / "blob.S").write_text('.incbin "blob"\n')
    compiler = [
        "env",
        f"CCACHE_DIR={tmp_path}",
        "CCACHE_DEPEND=1",
        "CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime",
    ]
    compiler += ["sh", BUNDLE / "workers/builder/cached-cc", "gcc", "-Wp,-MMD,blob.d", "-c", "-o", "blob.o", "blob.S"]
    for content in (b"first content", b"other content"):
        (tmp_path / "blob").write_bytes(content)
        output_of(compiler, cwd=tmp_path)
        assert content in (tmp_path / "blob.o").read_bytes()
