"""How the reason of a run began that lacked a package."""

LACKS_A_PACKAGE = "the guest lacks the package"
