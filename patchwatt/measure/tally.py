"""Which runs there are already, so that a resumed job takes exactly the missing ones."""

from collections import Counter
from collections.abc import Iterable

from patchwatt.analysis.stopping import Decision, Rule, decide
from patchwatt.measure.sample import DISTURBED, SKIPPED, Sample
from patchwatt.sides import SIDES, Side

TRIES_PER_RUN = 2
HOPELESS_AFTER_BLOCKS = 3
"""A benchmark that completes none of so many pairs in a row is given up."""

_Place = tuple[str, Side, int]


class Tally:
    def __init__(self, rule: Rule, repeats: int | None, samples: Iterable[Sample]) -> None:
        self.rule, self._repeats = rule, repeats or 0
        self._valid: dict[_Place, Sample] = {}
        self._failed: Counter[_Place] = Counter()
        self._disturbed: Counter[_Place] = Counter()
        self._skipped: set[tuple[str, Side]] = set()
        self.problems: dict[str, str] = {}
        for sample in samples:
            self.add(sample)

    def add(self, sample: Sample) -> None:
        place = (sample.benchmark, sample.side, sample.block)
        if sample.invalid:
            (self._disturbed if sample.invalid.startswith(DISTURBED) else self._failed)[place] += 1
            self.problems[sample.benchmark] = sample.invalid
            if sample.invalid.startswith(SKIPPED):
                self._skipped.add((sample.benchmark, sample.side))
        else:
            self._valid[place] = sample

    def is_missing(self, benchmark: str, side: Side, block: int) -> bool:
        place = (benchmark, side, block)
        has_tries = self._failed[place] < TRIES_PER_RUN and self._disturbed[place] <= self._repeats
        # The other side still gets its run, which shows whether the change took the feature away.
        return place not in self._valid and has_tries and (benchmark, side) not in self._skipped

    def needs(self, benchmark: str, block: int) -> bool:
        """Judged by the earlier blocks alone, so that a pair is never left half done."""
        paired = self._paired_blocks(benchmark, block)
        is_hopeless = block - max(paired, default=0) > HOPELESS_AFTER_BLOCKS
        return not (is_hopeless or self._is_skipped(benchmark) or self.decision(benchmark, block).stop)

    def decision(self, benchmark: str, before_block: int | None = None) -> Decision:
        blocks = self._paired_blocks(benchmark, before_block or self.rule.cap + 1)
        pairs = [(self._valid[benchmark, "pre", block], self._valid[benchmark, "post", block]) for block in blocks]
        return decide(self.rule, {"runtime": _per_unit(pairs, "seconds"), "energy": _per_unit(pairs, "joules")})

    def has_a_pair(self, benchmark: str) -> bool:
        return bool(self._paired_blocks(benchmark, self.rule.cap + 1))

    def _is_skipped(self, benchmark: str) -> bool:
        return any((benchmark, side) in self._skipped for side in SIDES)

    def _paired_blocks(self, benchmark: str, before: int) -> list[int]:
        return [block for block in range(1, before) if all((benchmark, side, block) in self._valid for side in SIDES)]


def _per_unit(pairs: list[tuple[Sample, Sample]], column: str) -> list[tuple[float, float]]:
    return [
        (getattr(pre, column) / pre.work, getattr(post, column) / post.work)
        for pre, post in pairs
        if getattr(pre, column) and getattr(post, column)
    ]
