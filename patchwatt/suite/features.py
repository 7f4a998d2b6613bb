"""What a benchmark may need of a kernel. `workers/guest/agent/features.c` tries each in the running one."""

LACKS_A_PACKAGE = "the guest lacks the package"

FEATURES = {
    "aio": "CONFIG_AIO",
    "dccp": "CONFIG_IP_DCCP",
    "epoll": "CONFIG_EPOLL",
    "eventfd": "CONFIG_EVENTFD",
    "futex": "CONFIG_FUTEX",
    "inotify": "CONFIG_INOTIFY_USER",
    "io_uring": "CONFIG_IO_URING",
    "ipv4": "CONFIG_INET",
    "ipv6": "CONFIG_IPV6",
    "madvise": "CONFIG_ADVISE_SYSCALLS",
    "sctp": "CONFIG_IP_SCTP",
    "sysvipc": "CONFIG_SYSVIPC",
    "unix": "CONFIG_UNIX",
    "users": "CONFIG_MULTIUSER",
}


def is_path(need: str) -> bool:
    """Any other feature is known by a file that it brings."""
    return need.startswith(("/proc/", "/sys/", "/dev/"))


def lacking(need: str) -> str:
    return f"the kernel lacks {need}" + (f" ({FEATURES[need]})" if need in FEATURES else "")
