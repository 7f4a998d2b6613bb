"""One record from what several feeds say of a CVE. Each fact comes from the first feed that states it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, get_args

from patchwatt.base.versions import RELEASED, Version
from patchwatt.feeds.record import Backport, Disagreement, FeedFormat, Period, Record, distinct

PRECEDENCE: tuple[FeedFormat, ...] = get_args(FeedFormat)


def merge(records: Iterable[Record], *, last_name_wins: bool = False) -> Record:
    """Feeds of one format rank by name, so the result does not depend on the order of reading."""
    by_name = sorted(records, key=lambda record: record.feed, reverse=last_name_wins)
    ranked = _with_longest_ids(sorted(by_name, key=lambda record: PRECEDENCE.index(record.format)))
    facts = _Facts(ranked)
    state = facts.choose("state", lambda record: record.state if record.is_state_stated else None, str.__eq__)
    # "Mainline never had the bug" is a statement about the mainline fix too.
    fixes = facts.choose("fixes", lambda record: record.fixes or (() if record.stable_only else None), _same_commits)
    stable_only = fixes == ()
    fixed_in = None if stable_only else facts.choose("fixed_in", lambda record: record.fixed_in, _same_version)
    fixer = next((record for record in ranked if record.fixes or record.backports or record.vendor_specific), ranked[0])
    backports = tuple(_backports(facts))
    placed = {*(fixes or ()), *(commit for backport in backports for commit in backport.commits)}
    return Record(
        cve=ranked[0].cve,
        state=state or "published",
        is_state_stated=state is not None,
        fixes=fixes or (),
        fixed_in=fixed_in,
        title=facts.choose("title", lambda record: record.title or None) or "",
        description=facts.choose("description", lambda record: record.description or None) or "",
        files=facts.choose("files", lambda record: record.files or None) or (),
        backports=backports,
        unplaced=distinct(commit for record in ranked for commit in record.unplaced if commit not in placed),
        periods=() if stable_only else _periods(facts, fixed_in),
        affected_branches=tuple(sorted({branch for record in ranked for branch in record.affected_branches})),
        tracks_backports=any(record.tracks_backports for record in ranked),
        stable_only=stable_only,
        vendor_specific=fixer.vendor_specific,
        own_fix=facts.choose("own_fix", lambda record: record.own_fix or None) or (),
        linked_commits=distinct(commit for record in ranked for commit in record.linked_commits),
        is_about_kernel=any(record.is_about_kernel for record in ranked),
        format=ranked[0].format,
        feed=ranked[0].feed,
        sources=facts.sources,
        disagreements=tuple(facts.disagreements),
    )


class _Facts:
    def __init__(self, ranked: list[Record]) -> None:
        self.ranked = ranked
        self.sources: dict[str, str] = {}
        self.disagreements = [disagreement for record in ranked for disagreement in record.disagreements]

    def choose(
        self, fact: str, stated: Callable[[Record], Any], agree: Callable[[Any, Any], bool] | None = None
    ) -> Any:
        """`stated` gives None for a feed that does not say. Without `agree`, a difference is not worth showing."""
        chosen = None
        for record in self.ranked:
            if (value := stated(record)) is None:
                continue
            if chosen is None:
                chosen, self.sources[fact] = value, record.feed
            elif agree and not agree(chosen, value):
                shown = value if isinstance(value, str) else ", ".join(value) or "none"
                self.disagreements.append(Disagreement(fact, record.feed, shown))
        return chosen


def _backports(facts: _Facts) -> Iterator[Backport]:
    by_branch: dict[str, list[tuple[str, Backport]]] = {}
    for record in facts.ranked:
        for backport in record.backports:
            by_branch.setdefault(backport.branch, []).append((record.feed, backport))
    for branch, stated in by_branch.items():
        stated.sort(key=lambda each: not each[1].commits)  # One that gives only a version yields to any other.
        fact = f"backport {branch}"
        facts.sources[fact], first = stated[0]
        for feed, other in stated[1:]:
            if other.commits and not _same_commits(first.commits, other.commits):
                facts.disagreements.append(Disagreement(fact, feed, ", ".join(other.commits)))
        yield Backport(branch, first.commits, next((each.fixed_in for _, each in stated if each.fixed_in), None))


def _periods(facts: _Facts, fixed_in: str | None) -> tuple[Period, ...]:
    periods: tuple[Period, ...] = facts.choose("periods", lambda record: record.periods or None) or ()
    if periods and fixed_in and periods[-1].fixed_in != fixed_in:
        return (*periods[:-1], Period(periods[-1].introduced_in, fixed_in))
    return periods


def _with_longest_ids(records: list[Record]) -> list[Record]:
    known = [commit for one in records for commit in (*one.fixes, *one.own_fix, *one.unplaced, *one.linked_commits)]
    known += [commit for record in records for backport in record.backports for commit in backport.commits]
    if all(len(commit) == 40 for commit in known):
        return records
    return [
        replace(
            record,
            fixes=distinct(record.fixes, known),
            own_fix=distinct(record.own_fix, known),
            unplaced=distinct(record.unplaced, known),
            backports=tuple(replace(each, commits=distinct(each.commits, known)) for each in record.backports),
        )
        for record in records
    ]


def _same_commits(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    return set(one) == set(other)


def _same_version(one: str, other: str) -> bool:
    """6.8 and 6.8-rc4 agree: one feed names the release, the other the first tag."""
    first, second = Version.parse(one), Version.parse(other)
    return first == second or (first.release == second.release and RELEASED in (first.rc, second.rc))
