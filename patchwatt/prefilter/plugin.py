"""The QEMU plugin that counts kernel instructions, compiled for each use."""

import re
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.files import atomically
from patchwatt.guest.hypervisor import Hypervisor
from patchwatt.hashing import hash_of, hash_of_file
from patchwatt.processes import output_of
from patchwatt.protocol import END_MARK, START_MARK

SOURCE = BUNDLE / "workers/plugin/count.c"


def counting_plugin(home: Path, hypervisor: Hypervisor) -> Path:
    """A plugin that this QEMU has been seen to load. Compiling takes a moment, so no earlier copy is trusted."""
    api = f"-DAPI_VERSION={api_version(hypervisor.version)}"
    plugin = home / "plugins" / f"count-{hash_of(hash_of_file(SOURCE), api)[:16]}.so"
    with atomically(plugin) as output:
        output_of(["gcc", "-O2", "-shared", "-fPIC", "-pthread", api, "-o", output, SOURCE])
    _check_that_it_loads(hypervisor, plugin)
    return plugin


def api_version(qemu_version: str) -> int:
    """Up to 8.2 QEMU accepts no version above 1, and from 9.0 none below 2."""
    major = re.search(r"(\d+)\.\d", qemu_version)
    return 1 if major and int(major[1]) < 9 else 2


def plugin_arguments(plugin: Path, kernel_start: int, dump: Path) -> tuple[str, str]:
    options = {"file": plugin, "start": START_MARK, "end": END_MARK, "kernel": kernel_start, "out": dump}
    return "-plugin", ",".join(f"{key}={str(value).replace(',', ',,')}" for key, value in options.items())


def _check_that_it_loads(hypervisor: Hypervisor, plugin: Path) -> None:
    # In a real boot, a refusal would look like a kernel that did not start.
    no_machine = ["-machine", "none", "-accel", "tcg", "-nodefaults", "-display", "none", "-monitor", "stdio"]
    command = [hypervisor.program, *no_machine, *plugin_arguments(plugin, 0, plugin.with_suffix(".unused"))]
    try:
        output_of(command, stdin_text="quit\n", timeout=120)
    except InfraError as error:
        raise InfraError(
            f"QEMU {hypervisor.version} cannot load the counting plugin. Name a QEMU from 7.2 to 10, built with "
            f"plugin support, in the setting `qemu`. {error}"
        ) from error
