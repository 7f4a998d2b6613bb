import dataclasses

import pytest
from pydantic import TypeAdapter

from patchwatt.errors import KernelError
from patchwatt.kernel.config import load_config
from patchwatt.kernel.recipe import Recipe, recipe_for, recipes_for
from patchwatt.kernel.repository import Repository
from tests.support import tiny

SMALL = load_config("small")
MODULE_LOADER = "arch/x86/kernel/module.c"
PLT32 = tiny.Edit("x86: treat PLT32 as PC32", MODULE_LOADER, "PC32:", "PC32:\ncase R_X86_64_PLT32:")


@pytest.fixture
def linux(tmp_path):
    return tiny.TinyLinux.create(tmp_path / "linux")


@pytest.fixture
def repository(settings, linux):
    return Repository.open(settings.home, linux.path)


@pytest.fixture
def old(linux):
    (linux.path / MODULE_LOADER).write_text("case R_X86_64_PC32:\n")
    return linux.commit(
        tiny.Edit("Linux 4.12", "Makefile", "VERSION = 6\nPATCHLEVEL = 1", "VERSION = 4\nPATCHLEVEL = 12")
    )


def test_the_id_follows_the_tree_and_the_options_but_not_names(settings, linux, repository):
    fix = linux.commit(tiny.HOT_FIX)
    linux.git("revert", "--no-edit", fix)
    base, fixed, undone = (
        recipe_for(settings, repository, repository.resolve(ref), SMALL) for ref in (linux.base, fix, "HEAD")
    )
    assert base.id == undone.id != fixed.id
    assert base.family == fixed.family
    assert dataclasses.replace(base, config=dataclasses.replace(SMALL, name="mine")).id == base.id
    assert dataclasses.replace(base, config=load_config("paper")).id != base.id


def test_both_sides_get_the_same_cures_and_survive_json(settings, linux, old, repository):
    fix = repository.resolve(linux.commit(tiny.HOT_FIX))
    pre, post = recipes_for(settings, repository, old, fix, SMALL)
    assert [cure.name for cure in pre.cures] == ["plt32-modules"]
    assert dataclasses.replace(pre, tree=post.tree) == post
    assert pre == recipe_for(settings, repository, old, SMALL)
    assert dataclasses.replace(pre, cures=()).id != pre.id
    adapter = TypeAdapter(Recipe)
    assert adapter.validate_json(adapter.dump_json(pre)) == pre


def test_a_cure_that_contains_the_fix_is_refused(settings, linux, old, repository):
    fix = repository.resolve(linux.commit(PLT32))
    with pytest.raises(KernelError, match=r"plt32-modules .* overlaps the change"):
        recipes_for(settings, repository, old, fix, SMALL)


def test_two_releases_share_the_older_ones_toolchain(settings, linux, old, repository):
    pre, post = recipes_for(settings, repository, old, linux.base, SMALL)
    assert (pre.series, post.series) == ("4.12", "6.1")
    assert pre.toolchain == post.toolchain == recipe_for(settings, repository, old, SMALL).toolchain
