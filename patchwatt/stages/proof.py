"""Has each boot of a mitigation's comparison show that its options took effect."""

from collections.abc import Callable
from typing import Any

from patchwatt.database.comparisons import Comparison
from patchwatt.guest.guest import Guest
from patchwatt.mitigations import evidence
from patchwatt.mitigations.judgement import judge
from patchwatt.mitigations.wishes import mentions_mitigations
from patchwatt.sides import Side


def prover_for(comparison: Comparison) -> Callable[[Side, Guest], dict[str, Any]]:
    """What it returns is stored with the boot. It raises KernelError if there is nothing to measure."""
    pre, post = comparison.pre_options, comparison.post_options
    is_one_kernel = not comparison.files if comparison.source else comparison.pre_kernel == comparison.post_kernel
    is_mitigation = mentions_mitigations(f"{pre} {post}") and (is_one_kernel or pre != post)

    def prove(side: Side, guest: Guest) -> dict[str, Any]:
        if not is_mitigation:
            return {}
        output = guest.execute(evidence.command(), "while reporting its mitigations").output
        return judge(pre, post, output) if side == "pre" else judge(post, pre, output)

    return prove
