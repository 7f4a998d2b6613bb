import pytest

from patchwatt.ui.cli.options import Format
from patchwatt.ui.cli.output import print_rows, print_table


@pytest.mark.parametrize("form", Format)
def test_a_long_list_is_printed_before_its_end_is_known(form, capsys):
    def rows():
        yield from ({"cve": f"CVE-2024-{number}"} for number in range(9000, 11000))
        assert "CVE-2024-10999" in capsys.readouterr().out
        yield {"cve": "CVE-2025-1234567"}

    print_rows(rows(), ["cve"], form)
    assert "CVE-2025-1234567" in capsys.readouterr().out


def test_a_table_aligns_numbers_and_folds_only_its_widest_column(capsys):
    print_table(
        [{"name": "修正", "no": "+5", "reason": "a\n  b"}, {"name": "fork", "no": None, "reason": "word " * 40}]
    )
    heading, _, *lines = capsys.readouterr().out.splitlines()
    assert [heading, *lines[:2]] == ["name  no  reason", "修正  +5  a", "            b"]
    assert lines[2].startswith("fork   -  word") and "".join(lines).count("word") == 40
    assert max(map(len, lines)) <= 160
