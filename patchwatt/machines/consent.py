"""Native mode reboots a machine, so the settings have to name it twice."""

from pathlib import Path

from patchwatt.errors import UsageError
from patchwatt.host.ssh import SshHost
from patchwatt.host.ssh_login import Address
from patchwatt.settings import Settings

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def require_consent(settings: Settings) -> None:
    if not settings.ssh:
        raise UsageError('The mode "native" reboots the measuring machine, which must be another one. Set ssh.')
    host = Address.parse(settings.ssh).host
    if (settings.allow_reboot or "").lower() not in (host, f"[{host}]", settings.ssh.lower()):
        raise UsageError(f'The mode "native" reboots {host} many times. To agree, set allow_reboot = "{host}".')


def require_rebootable(host: SshHost) -> None:
    if host.running.boot_id == BOOT_ID.read_text().strip():
        raise UsageError(f"{host.address} is this machine or a container on it, and native mode would reboot it.")
    if not host.is_root:
        raise UsageError(f"Native mode needs root on {host.name}. Put root@ in the setting ssh.")
