import json

import openpyxl
import pytest

from patchwatt.base.errors import UsageError
from patchwatt.feeds.fix import Fix, fix_on
from patchwatt.feeds.read import read_feed
from patchwatt.feeds.record import Backport

A, B, C = "a" * 40, "b" * 40, "c" * 40
CVE, OTHER = "CVE-2024-1000", "CVE-2024-2000"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "feed").write_text(content if isinstance(content, str) else json.dumps(content))
        return read_feed(str(tmp_path / "feed"), tmp_path / "cache")

    return read


def cna_record(commits, stable, mainline, cve=CVE, title="a title"):
    versions = [{"version": C[:12], "lessThan": commit, "versionType": "git"} for commit in commits]
    versions += [{"version": version, "status": "unaffected"} for version in stable]
    versions += [{"version": mainline, "versionType": "original_commit_for_fix"}] if mainline else []
    return {
        "cveMetadata": {"cveId": cve, "state": "PUBLISHED", "assignerShortName": "Linux"},
        "containers": {"cna": {"title": title, "affected": [{"versions": versions}]}},
    }


@pytest.mark.parametrize(
    "table",
    [
        f"cve,commit\n{CVE},{A}\n{CVE},{B}\n{CVE},{A[:12]}\n",
        f'CVE ID;Fix commits\n{CVE.lower()};"{A.upper()}, {B}"\n',
        f"cve,commit\n{CVE},{A},{B}\n",
        f"cve,commit\n{CVE},https://git.kernel.org/linus/{A} https://example.org/linux.git/commit/?h=x&id={B}\n",
        f"{CVE} {A}\n{CVE}\t{B}\n",
        f'cve,commit\n{CVE},{A} ("mm: fix f(), again")\n{CVE},"commit {B} (""Revert ""deadbeef (x)"""")"\n',
        f"cve;commit\n{CVE};{A} (\u201cone\u201d), {B} (net: fix f())\n",
        f'{CVE} {A} ("one")\n{CVE} {B} ("two")\n',
    ],
)
def test_a_teams_fix_of_two_commits_is_used_on_any_branch(read, table):
    feed = read(table)
    (record,) = feed.records
    assert (record.cve, record.fixes, fix_on(record, "6.1.y").commits, feed.problems) == (CVE, (A, B), (A, B), [])


def test_a_team_can_name_branches(read):
    (record,) = read(f"cve,commit,branch,fixed in\n{CVE},{A},mainline,v6.8\n{CVE},{B},linux-6.1.y,6.1.78\n").records
    assert (record.fixes, record.fixed_in, record.backports) == ((A,), "6.8", (Backport("6.1.y", (B,), "6.1.78"),))
    assert fix_on(record, "6.6.y").commits == ()


def test_a_fix_with_one_unreadable_commit_is_left_out_whole(read):
    feed = read(f"cve,commit\n{CVE},{A}\n{CVE},1.23E+11\n{OTHER},{B}\n")
    assert [record.cve for record in feed.records] == [OTHER]
    assert f"line 3: {CVE} is left out" in feed.problems[0]


def test_a_version_that_a_spreadsheet_may_have_shortened_is_not_guessed(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["cve", "commit", "fixed_in"], [CVE, A, 5.10], [OTHER, B, 6.0]):
        workbook.active.append(row)
    workbook.save(tmp_path / "ours.xlsx")
    feed = read_feed(str(tmp_path / "ours.xlsx"), tmp_path)
    assert [record.fixed_in for record in feed.records] == [None, "6.0"]
    assert "5.1 or 5.10" in feed.problems[0]


@pytest.mark.parametrize(
    ("stable", "mainline", "fixes"),
    [(["6.1.5"], "6.8", (B,)), (["6.9.5"], "6.8", (A,)), (["6.1.5", "6.6.5"], None, ()), ([], None, ())],
)
def test_the_cnas_mainline_commit_is_never_guessed(read, stable, mainline, fixes):
    assert read(cna_record([A, B], stable, mainline)).records[0].fixes == fixes


def test_a_branch_without_a_version_does_not_cost_the_others_their_backports(read):
    commits = [digit * 40 for digit in "12345"]
    document = cna_record(commits, ["5.15.9", "6.1.5", "6.6.5"], "6.8")
    for lone in document["containers"]["cna"]["affected"][0]["versions"][:2]:
        lone["version"] = lone["lessThan"][:11] + "f"
    (record,) = read(document).records
    assert [fix_on(record, branch).commits for branch in ("6.1.y", "6.6.y", "mainline")] == [(c,) for c in commits[2:]]
    assert fix_on(record, "5.15.y") == Fix(tuple(commits[:2]), "5.15.9", are_candidates=True)


@pytest.mark.parametrize("template", ["[{}]", "{}"])
def test_a_flood_of_empty_objects_is_refused_before_it_is_parsed(read, template):
    with pytest.raises(UsageError, match="too small to be CVE records"):
        read(template.format(("," if "[" in template else "\n").join(["{}"] * 200_000)))


def test_a_huge_title_is_cut_and_named(read):
    feed = read(cna_record([A], [], "6.8", title="x" * 100_000))
    assert (len(feed.records[0].title), feed.records[0].fixes) == (500, (A,))
    assert f"{CVE}: what is past the limits" in feed.problems[0]


def test_a_malformed_record_is_named_and_the_rest_kept(read):
    feed = read([cna_record([A], [], "6.8", title="a\0\ud800"), cna_record([B], [], "6.8", OTHER, title=[1])])
    assert [(record.cve, record.title) for record in feed.records] == [(CVE, "a\ufffd\ufffd")]
    assert OTHER in feed.problems[0]


def test_linuxkernelcves_is_recognised_behind_a_malformed_record(read):
    feed = read({OTHER: 7, CVE: {"fixes": A, "affected_versions": "unk to v5.12-rc1-dontuse"}})
    assert [(record.fixes, record.fixed_in) for record in feed.records] == [((A,), "5.12-rc1")]
    assert feed.complete
    assert OTHER in feed.problems[0]


def test_nvd_and_osv_in_json_lines(read):
    nvd = {"id": CVE, "vulnStatus": "Modified", "references": [{"url": f"https://git.kernel.org/stable/c/{A}"}]}
    span = {"type": "GIT", "repo": "https://github.com/torvalds/linux", "events": [{"fixed": B}]}
    osv = {"id": "X-1", "aliases": [OTHER], "affected": [{"ranges": [span]}]}
    feed = read(f"{json.dumps(nvd)}\n{{broken\n{json.dumps(osv)}\n")
    assert [(record.format, record.fixes) for record in feed.records] == [("nvd", ()), ("osv", (B,))]
    assert "broken" in feed.problems[0]


def test_records_of_other_software_are_no_error(read):
    feed = read({"id": CVE, "vulnStatus": "Modified", "descriptions": [{"lang": "en", "value": "A web shop"}]})
    assert not feed.records
    assert "none of its 1 records" in feed.problems[0]


@pytest.mark.parametrize(
    "content", ["", "{}", "[]", "cve,commit\n", "<html>", f'{{"{CVE}": {{"fixes"', "[" * 2000], ids=len
)
def test_a_feed_that_is_empty_or_cut_short_is_an_error(read, content):
    with pytest.raises(UsageError):
        read(content)


def test_text_that_was_pasted_from_elsewhere(read):
    document = json.dumps({CVE: {"fixes": A, "affected_versions": "v4.1\u00a0to\u00a0v4.7"}})
    assert read(f"```json\n// saved today\n{document}\n```\n").records[0].fixed_in == "4.7"
    assert read(f"cve,commit,branch,title\n{CVE},{A}.,\uff4dainline.,padded\0\n").records[0].fixes == (A,)
