import re

import pytest

from patchwatt.base.errors import InfraError, KernelError
from patchwatt.base.settings import Settings
from patchwatt.guest import hypervisor
from patchwatt.guest.boot import boot

WORKS = "say('ready tsc 6.1 x')"
KVM_IS_BROKEN = f"""
if accelerator == "kvm":
    print("KVM internal error. Suberror: 1\\nemulation failure", file=sys.stderr, flush=True)
else:
    {WORKS}
"""


@pytest.fixture
def choose(settings, image, fake_qemu, tmp_path, monkeypatch):
    monkeypatch.setattr(hypervisor, "KVM_DEVICE", tmp_path / "kvm")
    monkeypatch.setattr(hypervisor, "PROBE_MARGIN_SECONDS", settings.boot_timeout)
    hypervisor.KVM_DEVICE.touch()

    def choose(mode="auto"):
        changed = settings.model_copy(update={"mode": mode, "sysfs": tmp_path / "sys", "qemu": str(fake_qemu.path)})
        return hypervisor.best_hypervisor(changed, image, tmp_path / "bzImage")

    return choose


def test_working_kvm_gets_the_hosts_cpu_and_is_probed_once(choose, fake_qemu):
    fake_qemu.does(WORKS)
    assert choose() == choose() == hypervisor.Hypervisor("kvm", str(fake_qemu.path), "7.2.0", "host", None)
    assert fake_qemu.accelerators == ["tcg", "kvm"]


def test_a_guest_is_matched_to_its_host(choose, settings, image, fake_qemu, tmp_path):
    (files := tmp_path / "sys/devices/system/cpu/vulnerabilities").mkdir(parents=True)
    (files / "spectre_v2").write_text("Mitigation: IBRS; BHI: Not affected")
    (files / "indirect_target_selection").write_text("Not affected")
    fake_qemu.does("say('ready tsc 6.1 ' + sys.argv[-1].replace(' ', '%20'))")
    with boot(settings, choose(), image, tmp_path / "bzImage", "spectre_bhi=on -- single") as guest:
        assert guest.ready.command_line.endswith("=on spectre_bhi=off indirect_target_selection=off -- single")


def test_one_failed_probe_decides_only_its_own_job(choose, fake_qemu):
    fake_qemu.does(KVM_IS_BROKEN)
    assert choose().mode == "emulated"
    fake_qemu.does(WORKS)
    assert choose().mode == "kvm"


@pytest.mark.parametrize(("version", "seconds"), [("9.0.0", 3600), ("7.2.0", 0)])
def test_broken_kvm_is_remembered_for_a_while_or_until_qemu_changes(choose, fake_qemu, monkeypatch, version, seconds):
    fake_qemu.does(KVM_IS_BROKEN)
    chosen = choose()
    assert chosen.mode == "emulated"
    assert "KVM internal error" in chosen.why_emulated
    assert choose() == choose() == chosen
    assert fake_qemu.accelerators == ["tcg", "kvm"] * 2
    fake_qemu.does(WORKS, version=version)
    monkeypatch.setattr(hypervisor, "FAILURE_HOLDS_SECONDS", seconds)
    assert choose().mode == "kvm"


def test_kvm_that_hangs_gets_little_longer_than_emulation_took(choose, fake_qemu, monkeypatch):
    monkeypatch.setattr(hypervisor, "PROBE_MARGIN_SECONDS", 0.1)
    fake_qemu.does(f"if accelerator == 'tcg': {WORKS}")
    waited = re.search(r"gave no answer within ([\d.]+) s", choose().why_emulated)
    assert float(waited[1]) < Settings().boot_timeout


def test_a_bad_kernel_says_nothing_about_kvm(choose, fake_qemu):
    fake_qemu.does("console('Kernel panic - not syncing: bad'); sys.exit()")
    with pytest.raises(KernelError, match="not syncing: bad"):
        choose()
    fake_qemu.does(WORKS)
    assert choose().mode == "kvm"


def test_required_kvm_never_falls_back_and_notices_a_repair(choose, fake_qemu):
    fake_qemu.does(KVM_IS_BROKEN)
    with pytest.raises(InfraError, match="KVM internal error"):
        choose("kvm")
    fake_qemu.does(WORKS)
    assert choose("kvm").mode == "kvm"


def test_nothing_is_probed_for_emulation_or_without_the_device(choose, fake_qemu):
    fake_qemu.does(WORKS)
    assert choose("emulated").mode == "emulated"
    hypervisor.KVM_DEVICE.unlink()
    assert "does not exist" in choose().why_emulated
    with pytest.raises(InfraError, match="does not exist"):
        choose("kvm")
    assert fake_qemu.accelerators == []


def test_a_machine_on_which_kvm_has_worked_never_falls_back(choose, fake_qemu):
    fake_qemu.does(WORKS)
    assert choose().mode == "kvm"
    fake_qemu.does(KVM_IS_BROKEN, version="9.0.0")
    with pytest.raises(InfraError, match=r"KVM has worked on .* before, but .*KVM internal error"):
        choose()
    hypervisor.KVM_DEVICE.unlink()
    with pytest.raises(InfraError, match="does not exist"):
        choose()
    assert choose("emulated").mode == "emulated"
