import pytest

from patchwatt.base.errors import InfraError
from patchwatt.guest import clock


def test_the_tsc_rate_is_that_of_a_processor():
    assert 200_000 < clock.host_tsc_khz() < 10_000_000


def test_the_fallback_ignores_the_governors_frequency():
    assert clock.mhz_from_bogomips("cpu MHz\t\t: 800.000\nbogomips\t: 8016.00\n") == 4008
    with pytest.raises(InfraError):
        clock.mhz_from_bogomips("")


def test_kvm_needs_no_cure():
    assert clock.clock_options("kvm", "", clock.host_tsc_khz) == []


@pytest.mark.parametrize(
    ("source", "mode", "options", "trusted"),
    [
        ("tsc-early", "emulated", "", True),
        ("kvm-clock", "kvm", "", True),
        ("refined-jiffies", "kvm", "", False),
        ("", "emulated", "", False),
        ("jiffies", "emulated", "pti=on notsc", True),
        ("jiffies", "emulated", "tsc_early_khz=1000000 my.clocksource=x", False),
    ],
)
def test_which_clocks_are_trusted(source, mode, options, trusted):
    assert clock.is_trusted(source, mode, options) is trusted
