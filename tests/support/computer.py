"""A computer to measure on: Debian with GRUB, kexec, sshd and QEMU, itself in QEMU. It has no Python or compiler.

Its network is closed, except for a port on our loopback that leads to its sshd. A reset keeps its disk.
"""

import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from patchwatt.base.errors import InfraError
from patchwatt.base.host.access import LocalHost
from patchwatt.base.host.ssh import name_of
from patchwatt.base.processes import child, output_of
from patchwatt.guest.debian.archive import open_archive
from patchwatt.guest.debian.ext4 import make_ext4
from patchwatt.guest.debian.root import Root, make_root
from patchwatt.guest.image import BASE_PACKAGES, files_for, locked
from patchwatt.guest.qemu import tsc_khz
from patchwatt.guest.suite.catalog import needs_of
from patchwatt.measure.machines.claim import open_host
from tests.support.ssh import Server, eventually

PACKAGES = {
    "linux-image-cloud-amd64",
    "openssh-server",
    "busybox",
    "mount",
    "kexec-tools",
    "grub-pc-bin",
    "qemu-system-x86",
}
GRUB_MODULES = "biosdisk ext2 normal linux loadenv test search configfile reboot true"
FILES = "root/.cache/patchwatt/files"
CUSTOM_ENTRY = "menuentry mine { reboot; }\n"

# With fixed addresses QEMU translates each program once, and not at each start.
_FOR_EMULATION = "tsc=reliable no_timer_check cryptomgr.notests norandmaps nokaslr init_on_alloc=0 lsm=capability"
# The lines that matter of what update-grub writes.
_GRUB_CFG = """
load_env
set default=0
if [ "${{next_entry}}" ]; then
  set default="${{next_entry}}"
  set next_entry=
  save_env next_entry
fi
set timeout=0
menuentry own {{
  linux /boot/vmlinuz-{release} {options}
}}
if [ -f ${{prefix}}/custom.cfg ]; then source ${{prefix}}/custom.cfg; fi
"""
_INITTAB = """
::sysinit:/bin/sh /etc/start
::respawn:/usr/sbin/sshd -D -f /etc/ssh/own/sshd_config
::shutdown:/bin/mount -o remount,ro /
"""
_START = """
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev; mount -t tmpfs tmpfs /run
mkdir -m 755 /run/sshd; mkdir -m 1777 /run/lock; busybox hostname lab
for word in $(cat /proc/cmdline); do [ "$word" != nonetwork ] || exit; done
modprobe -a virtio_pci virtio_net softdog
busybox ip address add 10.0.2.15/24 dev eth0; busybox ip link set eth0 up
"""


@dataclass(frozen=True)
class Computer:
    server: Server
    folder: Path
    release: str
    press_reset: Callable[[], object] | None = None

    @property
    def kernel(self):
        return self.folder / "kernel"


@contextmanager
def archive_of(settings):
    source = settings.debian_release, settings.debian_mirror, settings.debian_keyring
    with locked(settings.guest_cache), open_archive(*source, settings.guest_cache) as archive:
        yield archive


def unpacked(settings, folder, packages):
    with archive_of(settings) as archive:
        found, missing = archive.fetch(BASE_PACKAGES | set(packages))
        assert not missing
        make_root(folder, found, files_for(needs_of([]), settings.guest_cache / "programs"))
    return Root(folder)


def older_kernel(settings, folder, release):
    """The release, image and tar of modules of another of Debian's cloud kernels."""
    with archive_of(settings) as archive:
        names = (re.fullmatch(r"linux-image-(\d.*-cloud-amd64)", name) for name in archive.names())
        other = min(name[1] for name in names if name and name[1] != release)
        package = next(each for each in archive.fetch([f"linux-image-{other}"])[0] if other in each.name)
        (root := Root(folder / "older")).unpack(package.file)
    output_of(["depmod", "-b", root.folder, other])
    output_of(["tar", "-C", root.place("usr"), "-cf", folder / "modules.tar", "lib/modules"])
    return other, root.place(f"boot/vmlinuz-{other}"), folder / "modules.tar"


def install(settings, folder, *copied):
    """It already has the files in `copied`, which emulation would take long to decrypt."""
    server, root = Server(folder, "root"), unpacked(settings, folder / "root", PACKAGES)
    (release,) = (each.name for each in root.place("lib/modules").iterdir())
    output_of(["depmod", "-b", root.folder, release])
    options = f"root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet tsc_early_khz={tsc_khz(LocalHost())} {_FOR_EMULATION}"
    for path, text in {
        "boot/grub/grub.cfg": _GRUB_CFG.format(release=release, options=options),
        "boot/grub/custom.cfg": CUSTOM_ENTRY,
        "boot/grub/grubenv": "# GRUB Environment Block\nnext_entry=\n".ljust(1024, "#"),
        "etc/initramfs-tools/conf.d/small": "MODULES=list\n",
        "etc/inittab": _INITTAB,
        "etc/start": _START,
        "etc/passwd": "root:*:0:0::/root:/bin/sh\nsshd:*:100:65534::/run/sshd:/bin/false\n",
        "etc/ssh/own/sshd_config": server.configuration("/etc/ssh/own"),
    }.items():
        root.write(path, text.encode())
    for key in ("host_ed25519", "host_ecdsa", "authorized_keys"):
        root.write(f"etc/ssh/own/{key}", (folder / key).read_bytes(), 0o600)
    root.make_folder(FILES)
    for file in copied:
        output_of(["cp", "--sparse=always", file, root.place(f"{FILES}/{name_of(file)}")])
    for program in ("init", "reboot"):
        root.link(f"sbin/{program}", "/bin/busybox")
    libraries = root.place("lib/x86_64-linux-gnu")
    subprocess.run(
        [
            *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, root.place("usr/bin/grub-mkimage")),
            *("-d", root.place("usr/lib/grub/i386-pc"), "-O", "i386-pc", "-p", "(hd0)/boot/grub"),
            *("-o", folder / "grub.img", *GRUB_MODULES.split()),
        ],
        check=True,
    )
    shutil.copyfile(root.place(f"boot/vmlinuz-{release}"), folder / "kernel")
    make_ext4(folder / "disk", root.folder, "1" * 32)
    shutil.rmtree(root.folder)
    return Computer(server, folder, release)


@contextmanager
def switched_on(computer):
    network = f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{computer.server.port}-:22"
    command = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-accel", "tcg", "-m", "1536", "-nic", network),
        *("-drive", "if=none,id=disk,format=raw,cache=unsafe,file=disk", "-device", "nvme,drive=disk,serial=1"),
        *("-device", "virtio-rng-pci", "-kernel", "grub.img", "-serial", "file:console"),
        *("-monitor", "stdio"),
    ]
    with child(command, cwd=computer.folder, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0) as qemu:
        yield replace(computer, press_reset=lambda: qemu.stdin.write(b"system_reset\n"))


def shell(settings, script):
    """Waits for the computer to be up."""
    printed = []

    def has_answered():
        try:
            with open_host(settings) as host:
                printed.append(host.run(["sh", "-c", script], 1800).output)
        except InfraError:
            return False
        return True

    eventually(has_answered, 600)
    return printed[0]
