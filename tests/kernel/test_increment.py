"""The records here have the form that Linux 6.1 and 4.x write."""

import pytest

from patchwatt.kernel.increment import Records


class Folder:
    def __init__(self, tree):
        self.tree, self.objects = tree, tree / ".objects"

    def record(self, target, command, rest=""):
        path = self.objects / target
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        path.with_name(f".{path.name}.cmd").write_text(f"cmd_{target} := {command}\n{rest}")

    def source(self, path):
        (self.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (self.tree / path).touch()
        return f"../{path}"

    def compile(self, target, source, *headers, generated=()):
        listed = [*map(self.source, headers), *generated, "/usr/include/stdio.h", "$(wildcard include/config/SMP)"]
        rest = f"\nsource_{target} := {self.source(source)}\n\ndeps_{target} := \\\n"
        rest += "".join(f"  {name} \\\n" for name in listed) + f"\n{target}: $(deps_{target})\n\n$(deps_{target}):\n"
        self.record(target, f"gcc -Wp,-MMD,x.d -c -o {target} ../{source}", rest)

    def archive(self, folder, *members):
        target = f"{folder}/built-in.a".removeprefix("./")
        self.record(target, f'rm -f {target};  printf "{folder}/%s " {" ".join(members)} | xargs ar cDPrST {target}')

    def used(self):
        return Records(self.tree, self.objects).used_files()


@pytest.fixture
def build(tmp_path):
    build = Folder(tmp_path / "linux")
    build.record("vmlinux", f'{build.source("scripts/link-vmlinux.sh")} "ld" "-m elf_x86_64";  true')
    build.compile("fs/pipe.o", "fs/pipe.c", "include/linux/fs.h")
    build.compile("fs/omfs/inode.o", "fs/omfs/inode.c", "include/linux/fs.h")
    build.archive("fs/omfs", "inode.o")
    return build


def link_6_1(build, *members):
    build.record("vmlinux.a", "rm -f vmlinux.a; ar cDPrST vmlinux.a ./built-in.a")
    build.archive(".", "fs/built-in.a")
    build.archive("fs", *members)


def test_objects_that_are_no_longer_linked_do_not_count(build):
    link_6_1(build, "pipe.o", "omfs/built-in.a")
    before = Records(build.tree, build.objects).fingerprint()
    assert build.used()["include/linux/fs.h"] == ["fs/omfs/inode.o", "fs/pipe.o"]
    link_6_1(build, "pipe.o")
    assert Records(build.tree, build.objects).fingerprint() != before
    assert build.used() == {
        "fs/pipe.c": ["fs/pipe.o"],
        "include/linux/fs.h": ["fs/pipe.o"],
        "scripts/link-vmlinux.sh": ["vmlinux"],
    }


def test_old_kernels_link_the_top_folders_without_a_record(build):
    build.record("fs/built-in.o", "ld -m elf_x86_64 -r -o fs/built-in.o fs/pipe.o")
    build.compile("arch/x86/kernel/head_64.o", "arch/x86/kernel/head_64.S")
    assert {"fs/pipe.c", "arch/x86/kernel/head_64.S"} <= build.used().keys()
    assert "fs/omfs/inode.c" not in build.used()


def test_the_boot_stub_linker_scripts_and_generated_tables_count(build):
    link_6_1(build, "pipe.o")
    table = "arch/x86/include/generated/asm/syscalls_64.h"
    build.record(table, f"sh {build.source('scripts/syscalltbl.sh')} {build.source('arch/x86/syscall_64.tbl')} {table}")
    build.compile("fs/pipe.o", "fs/pipe.c", generated=[f"./{table}"])
    build.compile("arch/x86/boot/main.o", "arch/x86/boot/main.c")
    build.record("arch/x86/boot/setup.elf", f"ld -T {build.source('arch/x86/boot/setup.ld')} arch/x86/boot/main.o")
    build.compile("kernel/bounds.s", "kernel/bounds.c")
    expected = {"arch/x86/syscall_64.tbl", "arch/x86/boot/main.c", "arch/x86/boot/setup.ld", "kernel/bounds.c"}
    assert expected <= build.used().keys()


@pytest.mark.parametrize("listed", ["fs/omfs/omfs.ko", "fs/omfs/omfs.o", "kernel/fs/omfs/omfs.ko"])
def test_a_module_counts_while_it_is_listed(build, listed):
    link_6_1(build, "pipe.o")
    build.record("fs/omfs/omfs.ko", "ld -r -o fs/omfs/omfs.ko fs/omfs/omfs.o fs/omfs/omfs.mod.o;  true")
    build.record("fs/omfs/omfs.o", "ld -r -o fs/omfs/omfs.o @fs/omfs/omfs.mod")
    build.record("fs/omfs/omfs.mod", "printf '%s\\n'   inode.o | awk '{ print(\"fs/omfs/\"$$0) }' > fs/omfs/omfs.mod")
    assert "fs/omfs/inode.c" not in build.used()
    (build.objects / "modules.order").write_text(f"{listed}\n")
    assert build.used()["fs/omfs/inode.c"] == ["fs/omfs/inode.o"]
