from pathlib import Path

from patchwatt.guest.link import MAX_LINES, shows_death, telling_lines

RECORDED = Path(__file__).with_name("recorded")
GOOD_BOOT = (RECORDED / "boot.console").read_text()


def test_a_good_boot_is_alive_and_a_hang_quotes_its_end():
    assert not shows_death(GOOD_BOOT)
    assert "Run /sbin/init as init process" in telling_lines(GOOD_BOOT)


def test_a_missing_root_quotes_cause_panic_and_stack():
    console = (RECORDED / "no-root.console").read_text()
    lines = telling_lines(console)
    assert shows_death(console)
    assert lines[0].startswith("VFS: Cannot open root device")
    assert lines[1].startswith("Kernel panic - not syncing")
    assert any("mount_block_root" in line for line in lines)


def test_the_agents_complaint_leads():
    lines = telling_lines((RECORDED / "one-serial-port.console").read_text())
    assert lines[0].startswith("patchwatt-agent: cannot use /dev/ttyS1")


def test_a_long_stack_does_not_hide_the_panic():
    oops = [
        "BUG: kernel NULL pointer dereference, address: 0000000000000008",
        "Oops: 0000 [#1] SMP",
        "RIP: 0010:pipe_write+0x1f/0x60",
        *(f" caller_{depth}+0x10/0x20" for depth in range(40)),
        "Kernel panic - not syncing: Fatal exception",
    ]
    lines = telling_lines(GOOD_BOOT + "".join(f"[   12.345678] {line}\n" for line in oops))
    assert lines == [*oops[: MAX_LINES - 1], oops[-1]]
