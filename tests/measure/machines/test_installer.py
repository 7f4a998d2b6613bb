import pytest

from patchwatt.base.errors import UsageError
from patchwatt.measure.machines.installer import CommandLine, nonce_in

REBOOTS = "oops=panic panic=10 rd.shell=0 rd.emergency=reboot"
OURS = "init=/lib/patchwatt-native/init patchwatt.boot=f00"


def test_the_machines_own_words_stay_and_the_variants_come_after_them():
    own = 'BOOT_IMAGE=/vmlinuz root=UUID=1 ro panic=0 acpi_osi="Windows 2015" init=/bin/runit -- single'
    line = CommandLine.of(own, " pti=on\n-- more", "f00")
    kept = 'root=UUID=1 ro panic=0 acpi_osi="Windows 2015"'
    assert line == CommandLine(f"{kept} {REBOOTS} pti=on {OURS} -- single more", "/bin/runit")
    assert (nonce_in(line.text), nonce_in(own)) == ("f00", None)


def test_the_machines_tickless_cores_are_not_the_variants_unless_it_asks():
    own = "isolcpus=managed_irq,nohz,domain,2 nohz_full=2 rcu-nocbs=2 rcu_nocb_poll irqaffinity=0"
    line = CommandLine.of(own, "rcu_nocbs=3", "f00")
    assert line.text == f"isolcpus=managed_irq,domain,2 irqaffinity=0 {REBOOTS} rcu_nocbs=3 {OURS}"


def test_grub_gets_each_word_as_text_and_its_rewriting_is_no_difference():
    line = CommandLine.of("", 'a="it\'s; $b }"', "f00")
    assert r"'a=it'\''s; $b }'" in line.for_grub
    assert line.missing_from(rf'BOOT_IMAGE=/k {REBOOTS} "a=it\'s; $b }}" {OURS}') == []
    assert line.missing_from(f"{REBOOTS} {OURS}") == ["a=it's; $b }"]


@pytest.mark.parametrize(
    ("options", "complaint"), [("x" * 2000, "too long"), ('a="b\nc"', "control character"), ('a="b', "quote")]
)
def test_options_that_would_hide_ours_are_refused(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        CommandLine.of("root=/dev/sda", options, "f00")
