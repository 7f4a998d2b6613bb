"""`report`. Its script is tested in a browser, with the dashboard."""

import html
import re

from patchwatt.web.render import TABS


def test_the_report_is_one_file_whose_links_all_lead_somewhere(cli, invented, tmp_path):
    cli("report", "--output", tmp_path / "new/report.html", "--details", 2)
    text = (tmp_path / "new/report.html").read_text()
    anchors = {html.unescape(each) for each in re.findall(r' id="([^"]*)"', text)}
    targets = {html.unescape(each) for each in re.findall(r' (?:href|src)="([^"]*)"', text)}
    assert {*TABS, "mitigations?sweep=paper", "scatter?machine=paper"} <= anchors
    assert {each[1:] for each in targets if each.startswith("#") and not each.startswith("#cves?")} <= anchors
    assert all(each.startswith(("#", "data:", "https://www.cve.org/")) for each in targets)
    assert len([each for each in anchors if re.fullmatch(r"show\?name=CVE[-\d]+", each)]) == 2
    assert "98 CVEs are listed without a page" in text and 'method="post"' not in text


def test_an_empty_database_and_a_bad_place(cli, tmp_path):
    cli("report", "--output", tmp_path / "report.html")
    assert "No CVE has been read yet" in (tmp_path / "report.html").read_text()
    assert "is not a file" in cli("report", "--output", tmp_path, expect=2).err
