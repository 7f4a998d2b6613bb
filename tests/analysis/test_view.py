import csv
import io
import json

import pytest

from patchwatt.analysis.results import Verdict
from patchwatt.ui.cli.options import Format
from patchwatt.ui.cli.verdict_table import print_verdicts
from tests.support.samples import effect, rows, runs


@pytest.fixture(scope="module")
def verdicts():
    costly = effect(950, 12, comparison="pti=on", benchmark="context-switch")
    return rows(
        costly.assign(joules=costly["seconds"] * effect(-20, 1)["seconds"]),
        effect(900, 12, comparison="pti=on", benchmark="context-switch", layout="shifted"),
        effect(0.2, 0.1, comparison="itself", control=True),
        effect(4.2, 1, comparison="borderline"),
        runs([10.0], [10.4], comparison="=once", benchmark="a\x1b\nb"),
        runs([8, 8.1], [9.2, 9.3], comparison="upgrade", setting=["0.14.02"] * 2 + ["0.17.01"] * 2),
        *(effect(0.1, 1, comparison="harmless", benchmark=str(number)) for number in range(20)),
    )


def test_the_table_puts_the_limits_beside_the_numbers_in_100_columns(verdicts, capsys):
    print_verdicts((Verdict(**row) for row in verdicts), Format.TABLE)
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 100
    for expected in (
        "a b runtime +4.00% unknown - inconclusive [1] 0.40 +4.00 unknown 1.000 1",
        "context-switch runtime +950% +547..+1603 <.001 higher 0.40 +988 128 0.002* 6 confirmed: shifted +900.00%",
        "power -20.0% -23.2..-16.7 <.001 lower",
        "Alone it would be higher",
        "not comparable",
        "Benjamini-Hochberg over all samples given (24 tests)",
    ):
        assert expected in " ".join(printed.split())


def test_json_and_csv_hold_every_row(verdicts, capsys):
    print_verdicts((Verdict(**row) for row in verdicts), Format.JSON)
    assert json.loads(capsys.readouterr().out) == verdicts
    print_verdicts((Verdict(**row) for row in verdicts), Format.CSV)
    first, *others = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (first["comparison"], list(first), len(others)) == ("'=once", list(verdicts[0]), len(verdicts) - 1)


def test_a_long_table_is_printed_in_parts_that_split_no_comparison(capsys):
    def many():
        for number in range(1200):
            yield Verdict(
                comparison=f"c{number // 7}",
                benchmark="b",
                metric="runtime",
                verdict="higher",
                n_pre=6,
                n_post=6,
                margin_pct=1,
            )
        assert capsys.readouterr().out.count("runtime") == 1001

    print_verdicts(many(), Format.TABLE)
    assert capsys.readouterr().out.count("runtime") == 1200 - 1001
