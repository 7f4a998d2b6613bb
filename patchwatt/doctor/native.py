"""Whether the machine can boot a variant. Nothing is rebooted to find out."""

from patchwatt.doctor.finding import Answer, Status
from patchwatt.errors import UsageError
from patchwatt.host.access import Host
from patchwatt.host.ssh import SshHost
from patchwatt.machines.consent import require_consent, require_rebootable
from patchwatt.machines.installer import Installer
from patchwatt.settings import Settings

_MANUAL = "See docs/remote.md."


def native_mode(host: Host, settings: Settings) -> Answer:
    try:
        require_consent(settings)
        assert isinstance(host, SshHost)
        require_rebootable(host)
        Installer(settings, host).do("check", settings.native_boot)
    except UsageError as refusal:
        return Status.PROBLEM, str(refusal), _MANUAL
    if settings.config == ("small",):
        detail = "a kernel of the config `small` has no drivers for this machine's disk and network"
        return Status.PROBLEM, detail, f"Set config to one that has, or compare ready images. {_MANUAL}"
    if not host.read("/sys/class/watchdog/watchdog*/dev"):
        detail = "there is no watchdog, so a kernel that locks up needs the reset button"
        return Status.ADVICE, detail, "Load iTCO_wdt (Intel) or sp5100_tco (AMD) at boot."
    return Status.OK, f"it can boot a kernel once, by {settings.native_boot}"
