from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from patchwatt.base.comparison import Outcome
from patchwatt.base.versions import VersionRange
from patchwatt.feeds.fix import fix_on, is_in_range
from patchwatt.feeds.merge import merge
from patchwatt.feeds.record import Backport, Disagreement, Period, Record

A, B, C = "a" * 40, "b" * 40, "c" * 40
CNA = Record(
    "CVE-2024-1000",
    fixes=(A,),
    fixed_in="6.8",
    title="a title",
    backports=(Backport("6.1.y", (B,), "6.1.78"),),
    periods=(Period("6.5", "6.8"),),
    affected_branches=("6.1.y", "6.4.y"),
    tracks_backports=True,
    format="kernel-vulns",
    feed="cna",
)
STABLE_ONLY = replace(CNA, fixes=(), fixed_in=None, periods=(), stable_only=True)
HISTORY = Record(CNA.cve, fixes=(A[:12],), fixed_in="6.8-rc4", format="linuxkernelcves", feed="history")


@pytest.mark.parametrize(
    ("record", "branch", "outcome", "reason"),
    [
        (CNA, "6.8.y", Outcome.NOT_AFFECTED, "before 6.8.y forked"),
        (CNA, "5.15.y", Outcome.NOT_AFFECTED, "after 5.15.y forked"),
        (CNA, "6.4.y", Outcome.NOT_YET_BACKPORTED, "Fixed in 6.8"),
        (CNA, "6.5.y", Outcome.NOT_YET_BACKPORTED, "Fixed in 6.8"),
        (STABLE_ONLY, "mainline", Outcome.NO_FIX_COMMIT, "only in stable"),
        (STABLE_ONLY, "6.6.y", Outcome.NOT_AFFECTED, "only in other stable"),
        (HISTORY, "6.6.y", Outcome.NO_FIX_COMMIT, "say nothing of 6.6.y"),
        (HISTORY, "6.8.y", Outcome.NOT_AFFECTED, "before"),
    ],
)
def test_a_branch_without_a_fix_has_a_reason(record, branch, outcome, reason):
    fix = fix_on(record, branch)
    assert (fix.commits, fix.outcome) == ((), outcome)
    assert reason in fix.reason


@pytest.mark.parametrize(
    ("range", "branch", "is_in"),
    [
        ("6.8..6.8", "mainline", True),
        ("4.0..6.2", "6.1.y", False),
        ("6.1.70..6.1.78", "mainline", True),
        ("6.1.79..", "6.1.y", False),
        ("6.1..", "6.1.y", True),
    ],
)
def test_ranges_select(range, branch, is_in):
    assert is_in_range(CNA, VersionRange.parse(range), branch) is is_in
    assert not is_in_range(replace(CNA, state="rejected"), VersionRange.parse(range), branch)


def test_short_ids_and_first_tags_are_no_disagreement():
    merged = merge([HISTORY, CNA])
    assert (merged.fixes, merged.fixed_in, merged.disagreements) == ((A,), "6.8", ())
    assert fix_on(merged, "6.1.y").commits == (B,)


def test_the_team_wins_where_it_speaks_and_the_rest_stays_visible():
    team = Record(CNA.cve, fixes=(C,), own_fix=(C,), is_state_stated=False, feed="ours")
    merged = merge([replace(CNA, state="rejected"), team])
    assert fix_on(merged, "mainline").commits == fix_on(merged, "6.1.y").commits == (C,)
    assert (merged.state, merged.sources["state"], merged.sources["fixes"]) == ("rejected", "cna", "ours")
    assert merged.disagreements == (Disagreement("fixes", "cna", A),)
    adapter = TypeAdapter(Record)
    assert adapter.validate_json(adapter.dump_json(merged)) == merged


def test_a_lower_feed_cannot_give_a_stable_only_bug_a_mainline_fix():
    merged = merge([HISTORY, STABLE_ONLY])
    assert (merged.fixes, merged.fixed_in) == ((), None)
    assert [disagreement.feed for disagreement in merged.disagreements] == ["history"]
