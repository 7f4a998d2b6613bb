import os
import shutil

import pytest

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.processes import output_of
from patchwatt.base.progress import silent
from patchwatt.kernel import toolchains
from patchwatt.kernel.toolchains import ERAS, own_prefix, series_of, toolchain_for

INSTALLABLE = [toolchain for _, _, toolchain in ERAS]


def folder_with_gcc(folder, version, prefix=""):
    """A compiler that only says what it is."""
    folder.mkdir(parents=True)
    answers = f'case $1 in -dumpversion) echo {version};; *) echo "gcc {version}";; esac'
    (folder / f"{prefix}gcc").write_text(f"#!/bin/sh\n{answers}\n")
    (folder / f"{prefix}gcc").chmod(0o755)
    (folder / f"{prefix}ld").symlink_to(shutil.which("ld"))
    return folder


@pytest.mark.parametrize(("release", "series"), [("6.1.170", "6.1"), ("4.10-rc1", "4.10"), ("7.0", "7.0")])
def test_series(release, series):
    assert series_of(release) == series


@pytest.mark.parametrize(
    ("host", "series", "chosen"),
    [
        ("12", ["6.1"], "gcc 12,"),
        ("12", ["7.3"], "gcc 12,"),
        ("12", ["4.0"], "gcc 7.5.0,"),
        ("12", ["4.19"], "gcc 8.5.0,"),
        ("12", ["6.1", "5.10"], "gcc 10.4.0,"),
        ("15", ["6.12"], "gcc 12.4.0,"),
        ("7.4.0", ["4.9"], "gcc 7.4.0,"),
    ],
)
def test_the_table_prefers_the_hosts_gcc_where_it_fits(settings, tmp_path, monkeypatch, host, series, chosen):
    monkeypatch.setenv("PATH", f"{folder_with_gcc(tmp_path / 'bin', host)}:{os.environ['PATH']}")
    assert toolchain_for(settings, *series).name.startswith(chosen)


@pytest.mark.parametrize("named", ["cross", "cross/bin", "cross/bin/x86_64-linux-", "cross/bin/x86_64-linux-gcc"])
def test_a_named_toolchain_overrules_the_table(settings, tmp_path, named):
    folder = folder_with_gcc(tmp_path / "cross/bin", "5.5.0", "x86_64-linux-")
    settings = settings.model_copy(update={"toolchain": str(tmp_path / named)})
    assert own_prefix(settings) == f"{folder}/x86_64-linux-"
    assert (toolchain_for(settings, "6.1").gcc_major, toolchain_for(settings, "6.1").packages) == (5, ())


@pytest.mark.parametrize("update", [{"toolchain": "/no/such/folder"}, {"build_container": "run 'unclosed"}])
def test_a_wrong_setting_is_named(settings, update):
    with pytest.raises(UsageError, match=next(iter(update))):
        toolchain_for(settings.model_copy(update=update), "6.1")


def test_a_failed_install_says_what_to_do_and_is_not_taken_for_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchains, "CHANNEL", (tmp_path / "no-channel").as_uri())
    for _ in range(2):
        with pytest.raises(InfraError, match="name a ready toolchain"):
            toolchains.installed_prefix(tmp_path, INSTALLABLE[0].packages, silent)


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", INSTALLABLE, ids=lambda each: each.name)
def test_each_toolchain_installs_and_compiles(tmp_path, toolchain):
    prefix = toolchains.installed_prefix(tmp_path, toolchain.packages, silent)
    output_of([f"{prefix}gcc", "-c", "-xc", "-", "-o", tmp_path / "a.o"], stdin_text="int a;")
    assert toolchain.packages[0].partition("=")[2] in output_of(
        [f"{prefix}readelf", "-p", ".comment", tmp_path / "a.o"]
    )
    shutil.rmtree(tmp_path)
