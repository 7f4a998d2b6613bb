"""What is forced on top of every config, and the report of what became of the requested options."""

from dataclasses import dataclass

from patchwatt.kernel.config import KernelConfig, Options, parse_options


@dataclass(frozen=True)
class Requirement:
    reason: str
    options: Options
    """A tree that lacks one of these options ignores it. A number is a minimum."""


def _on(names: str) -> Options:
    return dict.fromkeys(names.split(), "y")


def _off(names: str) -> Options:
    return dict.fromkeys(names.split(), "n")


def _empty(names: str) -> Options:
    return dict.fromkeys(names.split(), '""')


REQUIREMENTS = (
    Requirement("the guest is a 64-bit PC", _on("64BIT")),
    Requirement(
        "the guest boots from a virtio disk with ext4, without an initramfs",
        _on("PCI BLOCK BLK_DEV VIRTIO_MENU VIRTIO VIRTIO_PCI VIRTIO_BLK EXT4_FS") | _empty("INITRAMFS_SOURCE"),
    ),
    Requirement(
        "the console and the guest's agent each need a serial port",
        _on("PRINTK TTY SERIAL_8250 SERIAL_8250_CONSOLE")
        | {"SERIAL_8250_NR_UARTS": "2", "SERIAL_8250_RUNTIME_UARTS": "2"},
    ),
    Requirement(
        "the guest's programs need it",
        _on("BINFMT_ELF BINFMT_SCRIPT MULTIUSER FUTEX POSIX_TIMERS PROC_FS SYSFS DEVTMPFS SHMEM TMPFS"),
    ),
    Requirement("boot options must reach the kernel", _off("CMDLINE_OVERRIDE")),
    Requirement(
        "the prefilter maps addresses to source lines",
        _on("DEBUG_KERNEL DEBUG_INFO DEBUG_INFO_DWARF4")
        | _off("DEBUG_INFO_NONE DEBUG_INFO_DWARF5 DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT DEBUG_INFO_SPLIT")
        | _off("DEBUG_INFO_COMPRESSED DEBUG_INFO_COMPRESSED_ZLIB DEBUG_INFO_COMPRESSED_ZSTD"),
    ),
    Requirement(
        "the prefilter reads modules as they are",
        _off("MODULE_COMPRESS MODULE_COMPRESS_GZIP MODULE_COMPRESS_XZ MODULE_COMPRESS_ZSTD")
        | _on("MODULE_COMPRESS_NONE"),
    ),
    Requirement(
        "it needs keys or firmware files that are not in the tree",
        _off("MODULE_SIG MODULE_SIG_ALL MODULE_SIG_FORCE SECURITY_LOCKDOWN_LSM IMA_APPRAISE_MODSIG")
        | _off("LOCK_DOWN_IN_EFI_SECURE_BOOT")
        | _empty("SYSTEM_TRUSTED_KEYS SYSTEM_REVOCATION_KEYS SYSTEM_BLACKLIST_HASH_LIST EXTRA_FIRMWARE"),
    ),
    Requirement("a new compiler's warnings must not stop the build", _off("WERROR OBJTOOL_WERROR")),
    Requirement(
        "it makes two builds of one tree differ",
        _off("RANDSTRUCT_FULL RANDSTRUCT_PERFORMANCE GCC_PLUGIN_RANDSTRUCT GCC_PLUGIN_LATENT_ENTROPY")
        | _off("LOCALVERSION_AUTO IKHEADERS TRIM_UNUSED_KSYMS")
        | _on("RANDSTRUCT_NONE"),
    ),
    Requirement("it needs pahole or rustc, which builders do not have", _off("DEBUG_INFO_BTF RUST")),
    Requirement(
        "gzip packs fastest of what every builder has, and the running kernel is the same",
        _on("KERNEL_GZIP") | _off("KERNEL_BZIP2 KERNEL_LZMA KERNEL_XZ KERNEL_LZO KERNEL_LZ4 KERNEL_ZSTD"),
    ),
)

# Names of one option in different releases. Asking for any of them asks for all.
RENAMED = (
    ("CPU_MITIGATIONS", "SPECULATION_MITIGATIONS"),
    ("MITIGATION_PAGE_TABLE_ISOLATION", "PAGE_TABLE_ISOLATION"),
    ("MITIGATION_RETPOLINE", "RETPOLINE"),
    ("MITIGATION_RETHUNK", "RETHUNK"),
    ("MITIGATION_UNRET_ENTRY", "CPU_UNRET_ENTRY"),
    ("MITIGATION_IBPB_ENTRY", "CPU_IBPB_ENTRY"),
    ("MITIGATION_IBRS_ENTRY", "CPU_IBRS_ENTRY"),
    ("MITIGATION_SRSO", "CPU_SRSO"),
    ("MITIGATION_SLS", "SLS"),
    ("MITIGATION_CALL_DEPTH_TRACKING", "CALL_DEPTH_TRACKING"),
    ("MITIGATION_GDS_FORCE", "GDS_FORCE_MITIGATION"),
    ("STACKPROTECTOR", "CC_STACKPROTECTOR"),
    ("STACKPROTECTOR_STRONG", "CC_STACKPROTECTOR_STRONG"),
    ("UNWINDER_ORC", "ORC_UNWINDER"),
    ("UNWINDER_FRAME_POINTER", "FRAME_POINTER_UNWINDER"),
)

_NAMES = {name: names for names in RENAMED for name in names}
_REASONS = {name: requirement.reason for requirement in REQUIREMENTS for name in requirement.options}


def wanted_options(config: KernelConfig, start: Options) -> Options:
    """What to give `olddefconfig`, when the config's make targets gave `start`."""
    wanted = dict(start)
    for name, value in _requested(config).items():
        for alias in _NAMES.get(name, (name,)):
            wanted.pop(alias, None)  # of the members of a choice, the last one wins
            wanted[alias] = value
    for requirement in REQUIREMENTS:
        for name, value in requirement.options.items():
            is_minimum = value.isdigit()
            if not is_minimum or (wanted.get(name, "").isdigit() and int(wanted[name]) < int(value)):
                wanted[name] = value
    return wanted


def config_warnings(config: KernelConfig, final: Options) -> tuple[str, ...]:
    """Every difference between what was asked for and the `final` config."""
    requested, own = _requested(config), parse_options(config.own_text)
    wanted = wanted_options(config, {})
    is_complete = not config.targets
    warnings = []
    for name in dict.fromkeys([*requested, *(_REASONS if is_complete else ())]):
        asked = requested.get(name, "n")
        got = next((final[alias] for alias in (name, *_NAMES.get(name, ())) if alias in final), "n")
        if got == asked or {got, asked} == {"n", '""'}:
            continue
        if name in _REASONS and wanted.get(name) != asked:
            if name in own or (is_complete and wanted.get(name) == got):
                warnings.append(f"CONFIG_{name} was changed from {asked} to {got}: {_REASONS[name]}.")
        elif name in requested:
            warnings.append(f"CONFIG_{name}={asked} did not survive olddefconfig, which made it {got}.")
    listed = {alias for name in requested for alias in _NAMES.get(name, (name,))}
    listed |= {name for name, value in wanted.items() if final.get(name) == value}
    added = [f"CONFIG_{name}={got}" for name, got in final.items() if name not in listed and got not in ("n", '""')]
    if is_complete and added:
        warnings.append(f"The config does not name these, and olddefconfig set them: {', '.join(added)}.")
    return tuple(warnings)


def _requested(config: KernelConfig) -> Options:
    return parse_options(config.text) | parse_options(config.own_text)
