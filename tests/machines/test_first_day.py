"""The manual's way from a fresh Debian to native mode, with systemd, an initramfs and update-grub's own menu."""

from contextlib import closing

import pytest

from patchwatt.bundle import BUNDLE
from patchwatt.doctor.examine import examine
from patchwatt.guest.benchmarks import needs_of, select
from patchwatt.guest.image import image_of
from patchwatt.host.cores import Cores, choose_cores
from patchwatt.host.ssh import SshHost
from patchwatt.machines.claim import await_boot
from patchwatt.machines.variant import Variant
from patchwatt.settings import Settings
from tests.support import computer as computers
from tests.support.computer import shell

pytestmark = [pytest.mark.linux, pytest.mark.slow]

(FORK,) = select(["fork"])
# The computer has no mirror, and already has what matters of the packages.
SET_UP = """
exec 2>&1; mkdir /tmp/bin; ln -s /bin/true /tmp/bin/apt-get; systemctl is-system-running --wait
update-initramfs -c -k "$(uname -r)" && PATH=/tmp/bin:$PATH {} --ssh-only /etc/ssh/own/authorized_keys
"""


@pytest.fixture(scope="module")
def set_up(tmp_path_factory):
    """Root's settings, and a variant of the computer's own kernel."""
    folder = tmp_path_factory.mktemp("computer")
    image = image_of(Settings(home=folder), needs_of([FORK]))
    installed = computers.install(Settings(home=folder), folder, image.path, with_systemd=True)
    with computers.switched_on(installed, cpus=2) as computer:
        lab = Settings(home=folder, **computer.server.login(), lease_seconds=60)
        shell(lab, "true")
        with closing(SshHost(lab)) as host:
            said, first = shell(lab, SET_UP.format(host.put(BUNDLE / "workers/measure/setup"))), host.running.boot_id
            assert "setup: done" in said, said
            host.run(["setsid", "sh", "-c", "(sleep 1; reboot) >/dev/null 2>&1 &"])
            assert await_boot(host, lambda running: running.boot_id != first, 900)
        yield lab, Variant("own", computer.kernel, "pti=on", image)


def test_the_new_user_finds_the_machine_tuned(set_up):
    lab = set_up[0].model_copy(update={"ssh": set_up[0].ssh.replace("root@", "patchwatt@")})
    with closing(SshHost(lab)) as host:
        assert choose_cores(host, lab) == Cores(1, frozenset(), 0, frozenset({0}), is_isolated=True)
        found = {finding.check: finding.status for finding in examine(host, lab)}
    assert [found[check] for check in ("isolation", "timers", "swap", "nmi watchdog")] == ["ok"] * 4
    assert shell(lab, "id -Gn; cat /proc/sys/kernel/perf_event_paranoid") == "patchwatt kvm\n0\n"


@pytest.mark.parametrize("way", ["kexec", "grub"])
def test_a_variant_boots_once_and_is_measured_on_the_isolated_core(set_up, attach, way):
    lab, variant = set_up
    own = shell(lab, "cat /proc/cmdline /boot/grub/grub.cfg /boot/grub/custom.cfg; ls /boot")
    native = {"mode": "native", "allow_reboot": "127.0.0.1", "native_boot": way}
    with attach(lab, variant, Cores(1, others=frozenset({0})), **native) as machine, machine.boot(variant) as boot:
        assert boot.guest.ready.command_line.count("root=UUID=") == boot.guest.ready.command_line.count("pti=on") == 1
        assert boot.guest.run(FORK, 20).work >= 20
        assert boot.guest.execute(["grep", "Cpus_allowed_list", "/proc/self/status"], "").output.split()[1] == "1"
        assert boot.host.run(["cat", "/proc/1/comm"]).output == "systemd\n"
        assert boot.host.run(["systemctl", "list-jobs", "--no-legend"]).output == ""
    assert shell(lab, "cat /proc/cmdline /boot/grub/grub.cfg /boot/grub/custom.cfg; ls /boot") == own
