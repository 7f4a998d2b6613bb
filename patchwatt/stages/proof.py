"""Has each boot say which mitigations are active, and show that the options under test took effect."""

from functools import partial
from pathlib import Path
from typing import Any

from patchwatt.database.comparisons import Comparison
from patchwatt.errors import KernelError
from patchwatt.guest.guest import Guest
from patchwatt.mitigations import boot_options, evidence
from patchwatt.mitigations.boot_options import holds, name_of, why_ignored, words_of
from patchwatt.mitigations.judgement import describe, judge
from patchwatt.mitigations.wishes import mentions_mitigations
from patchwatt.outcomes import Outcome
from patchwatt.sides import Side


class Prover:
    def __init__(self, comparison: Comparison) -> None:
        self._pre, self._post = comparison.pre.options, comparison.post.options
        self._is_one_kernel = comparison.has_one_kernel
        self._ignored: dict[Side, dict[str, str]] = {}

    def __call__(self, side: Side, guest: Guest, kernel: Path) -> dict[str, Any]:
        """What it returns is stored with the boot. It raises KernelError if there is nothing to measure."""
        own, other = (self._pre, self._post) if side == "pre" else (self._post, self._pre)
        if side not in self._ignored:
            self._ignored[side] = _ignored_options(words_of(own), guest, kernel)
        self._refuse_ignored(side, words_of(other))
        output = guest.execute(evidence.command(), "while reporting its mitigations").output
        if mentions_mitigations(f"{own} {other}") and (self._is_one_kernel or own != other):
            proof = judge(own, other, output, guest.host_cpu)
        else:
            proof = describe(output, guest.host_cpu)
        return proof | {"ignored": list(self._ignored[side])}

    def _refuse_ignored(self, side: Side, other_words: list[str]) -> None:
        """A word that both sides have is not under test. And a patch may bring the option that `pre` lacks."""
        for word, why in self._ignored[side].items():
            is_new = side == "pre" and not self._is_one_kernel and name_of(word) in map(name_of, other_words)
            if word not in other_words and not is_new:
                raise KernelError(Outcome.DOES_NOT_APPLY, f"{word} does not apply: {why}.")


def _ignored_options(words: list[str], guest: Guest, kernel: Path) -> dict[str, str]:
    if not words:
        return {}
    output = guest.execute(boot_options.command(words), "while reporting its options").output
    reasons = {word: why_ignored(word, output, guest.ready.release, partial(holds, kernel)) for word in words}
    return {word: why for word, why in reasons.items() if why}
