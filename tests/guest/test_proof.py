"""The log lines are those of Linux 6.1."""

import gzip
import lzma
import struct

import pytest

from patchwatt.guest.proof import holds, why_ignored, words_of

UNKNOWN = "this kernel does not know it"
PASSED_ON = '[    0.02] Unknown kernel command line parameters "{}", will be passed to user space.'


@pytest.mark.parametrize(
    ("word", "output", "release", "expected"),
    [
        ("hardened_usercopy=on", "/proc/1/environ:hardened_usercopy=on", "6.1.170", UNKNOWN),
        ("hardened-usercopy=on", PASSED_ON.format("hardened-usercopy=on"), "6.1.170", UNKNOWN),
        ("slab_nomrege", "/proc/1/cmdline:/sbin/init\n/proc/1/cmdline:slab_nomrege", "4.19.0", UNKNOWN),
        ("init_on_alloc=maybe", "[    0.0] Malformed early option 'init_on_alloc'", "6.1.170", 'says "Malformed'),
        ("zswap.enabled=1", "", "6.1.170", UNKNOWN),
        ("loop.max_loop=4", "parameter loop.max_loop:Maximum number of loop devices (int)", "6.1.170", None),
        ("printk.time=1", "", "6.1.170", None),
        ("init_on_alloc=1", "/proc/1/environ:other=1\n[    0.1] tsc: Fast TSC calibration failed", "6.1.170", None),
        ("nokaslr", PASSED_ON.format("nokaslr"), "6.1.170", None),
        ("vdso=0", "/proc/1/environ:vdso=0", "5.10.0", None),
    ],
)
def test_an_option_is_ignored_only_on_evidence(tmp_path, word, output, release, expected):
    (kernel := tmp_path / "vmlinux").write_bytes(b"\0printk.time\0nokaslr\0vdso=\0")
    why = why_ignored(word, output, release, kernel)
    assert expected in why if expected else why is None


def test_words_for_init_and_for_mitigations_are_not_its_concern():
    assert words_of('pti=on dyndbg="file a.c +p" quiet -- single') == ["dyndbg=file a.c +p", "quiet"]


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_a_packed_kernel_is_searched(tmp_path, pack):
    payload, head = pack(b"printk.time\0" * 99) + b"size", bytearray(1024)
    head[0x1F1], head[0x202:0x206], head[0x248:0x250] = 1, b"HdrS", struct.pack("<II", 0, len(payload))
    (kernel := tmp_path / "bzImage").write_bytes(head + payload)
    assert holds(kernel, r"printk\.time\0") and not holds(kernel, "zswap")
