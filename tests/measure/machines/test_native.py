import pytest

from patchwatt.base.errors import UsageError
from patchwatt.measure.machines.native import refuse_inherited_mitigations, require_consent
from tests.support.hosts import tuned_i7
from tests.support.powercap import register_file

OFF = "Vulnerable, IBPB: disabled, STIBP: disabled, PBRSB-eIBRS: Not affected"
RETPOLINES = "Mitigation: Retpolines, IBPB: conditional, IBRS_FW, STIBP: conditional, RSB filling"


@pytest.fixture
def check(tmp_path, settings):
    def check(spec_ctrl, spectre_v2):
        files = {
            "spectre_v2": spectre_v2,
            "spec_store_bypass": "Mitigation: Speculative Store Bypass disabled via prctl",
        }
        host = tuned_i7(tmp_path).set({f"/sys/devices/system/cpu/vulnerabilities/{k}": v for k, v in files.items()})
        if spec_ctrl is not None:
            register_file(host.file("/dev/cpu/2/msr"), {0x48: spec_ctrl})
        refuse_inherited_mitigations(host, settings.home, 2)

    return check


@pytest.mark.parametrize(
    ("spec_ctrl", "left_on", "spectre_v2", "asked_for"),
    [
        (1, "IBRS", OFF, 0),
        (1 | 1 << 6, "IBRS", RETPOLINES, 1 << 6),
        (3 | 1 << 6, "STIBP", "Mitigation: Enhanced / Automatic IBRS + LFENCE; IBPB: conditional", 1 | 1 << 6),
        (7, "STIBP and SSBD", "Mitigation: IBRS, IBPB: conditional, STIBP: conditional", 1),
        (3 | 1 << 10, "BHI_DIS_S", "Mitigation: Enhanced IBRS, IBPB: always-on, STIBP: forced", 3),
    ],
)
def test_a_control_that_the_kernel_does_not_report_is_refused(check, spec_ctrl, left_on, spectre_v2, asked_for):
    check(asked_for, spectre_v2)
    with pytest.raises(UsageError, match=f"kexec left {left_on} on,.*grub"):
        check(spec_ctrl, spectre_v2)


def test_a_kernel_that_cannot_tell_is_refused_and_kexec_is_not_the_default(check, settings):
    with pytest.raises(UsageError, match="CONFIG_X86_MSR"):
        check(None, OFF)
    assert settings.native_boot == "grub"


def test_consent_names_the_host():
    for allowed in ("Lab.example", "root@lab.example:22"):
        require_consent("root@lab.example:22", allowed)
    for ssh, allowed in [("root@lab", None), ("root@lab", "yes"), ("root@lab2", "lab"), (None, "localhost")]:
        with pytest.raises(UsageError, match="reboots"):
            require_consent(ssh, allowed)
