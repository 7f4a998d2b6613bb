"""Where a kernel under test ran."""

from enum import StrEnum


class Mode(StrEnum):
    NATIVE = "native"
    KVM = "kvm"
    EMULATED = "emulated"
