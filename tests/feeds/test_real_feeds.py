"""The saved copies of the public feeds, where they are present."""

import csv
import functools
from pathlib import Path

import pytest

from patchwatt.base.versions import VersionRange
from patchwatt.feeds.fix import fix_on, is_in_range
from patchwatt.feeds.read import read_feed

FEEDS = Path(__file__).resolve().parents[3] / "shared/feeds"
ONLY_IN_SHA1 = {"CVE-2021-47295": ",8c710f75256bb3cf05ac7b1672c82b92c43f3d28"}
pytestmark = pytest.mark.skipif(not FEEDS.is_dir(), reason="the saved feeds are not in ../shared/feeds")


@functools.cache
def records_of(file):
    return {record.cve: record for record in read_feed(str(FEEDS / file), Path("unused")).records}


def as_expected(record):
    if record is None:
        return "NOT_KERNEL", "-", "-"
    versions = [period.fixed_in for period in record.periods if period.fixed_in] or [record.fixed_in or "-"]
    state = "VENDOR" if record.vendor_specific else record.state.upper()
    return state, ",".join(record.fixes) or "-", ",".join(versions)


@pytest.mark.parametrize(
    "format", ["linuxkernelcves", pytest.param("kernel-vulns", marks=pytest.mark.slow), "cve5", "osv", "nvd"]
)
def test_every_expected_row(format):
    with (FEEDS / "expected.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["format"] == format]
    assert rows
    for row in rows:
        records = records_of(row["file"].partition(":")[0])
        if row["cve"] == "-":
            assert not records
            continue
        fixes = row["mainline_fix"].replace("?", "-") + ONLY_IN_SHA1.get(row["cve"], "")
        expected = row["state"], fixes, row["first_fixed_mainline"]
        assert as_expected(records.get(row["cve"])) == expected, row
        assert row["mainline_fix"] != "?" or records[row["cve"]].linked_commits


def test_the_papers_range_selects_its_1616_cves():
    records = records_of("linuxkernelcves/kernel_cves.2023-02-11.json.gz").values()
    assert sum(is_in_range(record, VersionRange.parse("4.0..6.2"), "mainline") for record in records) == 1616


def test_the_files_of_linuxkernelcves_join_up():
    fix = fix_on(records_of("linuxkernelcves")["CVE-2016-0728"], "4.4.y")
    assert (fix.commits[0][:12], fix.fixed_in) == ("e4a46f02b1d0", "4.4.1")
    assert records_of("linuxkernelcves")["CVE-2019-5489"].fixed_in == "5.0-rc1"
