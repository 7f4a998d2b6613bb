import io
import json
from functools import cache

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from patchwatt.analysis.results import SAMPLE_COLUMNS
from patchwatt.analysis.samples_file import read_samples
from patchwatt.analysis.verdicts import verdicts
from patchwatt.base.errors import UsageError

pytestmark = pytest.mark.filterwarnings("error")

HEADER = "comparison,benchmark,side,seconds"
CLEAN = f"""{HEADER},joules,boot,block,setting,work
NA,café,pre,10.5,1200.25,a,1,kvm,50000
NA,café,post,11.125,,b,1,kvm,50000
"""
TABLE = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False, na_values=[""])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "samples.csv"

    @cache
    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        samples = read_samples(path)
        return samples.astype(dict.fromkeys(samples.select_dtypes(exclude=["number", "bool"]), "string"))

    return read


def workbook(table):
    file = io.BytesIO()
    table.to_excel(file, index=False, startrow=2)
    return file.getvalue()


def column_of(values, column="seconds"):
    if column == "seconds":
        return "comparison;benchmark;side;seconds\n" + "".join(f"a;b;pre;{value}\n" for value in values)
    return f"comparison;benchmark;side;seconds;{column}\n" + "".join(f"a;b;pre;1.5;{value}\n" for value in values)


def test_a_clean_file(read):
    samples = read(CLEAN)
    assert tuple(samples) == SAMPLE_COLUMNS
    assert [list(row.values()) for row in samples.to_dict("records")] == [
        [
            "NA",
            "café",
            "pre",
            10.5,
            1200.25,
            "a",
            "1",
            "kvm",
            50000,
            "fixed",
            None,
            False,
            None,
            None,
            "kvm",
            False,
            None,
            None,
        ],
        [
            "NA",
            "café",
            "post",
            11.125,
            None,
            "b",
            "1",
            "kvm",
            50000,
            "fixed",
            None,
            False,
            None,
            None,
            "kvm",
            False,
            None,
            None,
        ],
    ]


FORMS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("10.5", '"10,5"').replace("11.125", '"11,125"'),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "title, gaps and a comment": "Runs\n\n" + CLEAN.replace("\n", "\n\n,,,\n") + "# the end\n",
    "spaces": CLEAN.replace(",", "\N{NO-BREAK SPACE}, "),
    "repeated header": CLEAN + CLEAN.splitlines()[0],
    "trailing separators": CLEAN.replace("50000", "50000,,"),
    "other words": CLEAN.replace("pre", "Before").replace("post", "AFTER").replace("seconds", "Time (s)"),
    "units and N/A": CLEAN.replace("10.5", "10.5 s").replace("1200.25", "1200.25J").replace(",,", ",N/A,"),
    "extra column": TABLE.assign(remark="two\nlines").to_csv(),
    "code fence": f"```csv\n{CLEAN}```\n",
    "units and totals": CLEAN.replace("work\n", "work\n,,,(s),(J)\n") + "Total,,,21.625\n",
    "loose accents and colours": CLEAN.replace("é", "e\u0301").replace("kvm", "\x1b[32mkvm\x1b[0m"),
    "a benchmark in another case": CLEAN.replace("café,post", "CAFÉ.,post"),
    "whole numbers with a point": CLEAN.replace(",1,", ",1.0,").replace("50000", "50000.0"),
    "full-width digits": CLEAN.replace("10.5", "\uff11\uff10\uff0e\uff15"),
    "padded with NUL": CLEAN.replace("kvm", "kvm\0", 1),
    "JSON padded with NUL": TABLE.assign(setting=["kvm\0", "kvm"]).to_json(orient="records"),
    "xlsx": workbook(TABLE),
    "JSON": TABLE.to_json(orient="records"),
    "JSON in a code fence": f"```json\n{TABLE.to_json(orient='records')}\n```\n",
    "JSON lines": TABLE.to_json(orient="records", lines=True),
    "Parquet": TABLE.to_parquet(),
    "Parquet of categories, with empty columns": TABLE.assign(layout=None).astype("category").to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_read_the_same(read, form):
    assert_frame_equal(read(FORMS[form]), read(CLEAN))


def test_the_least_file_reaches_a_verdict(read):
    samples = read(f"{HEADER}\n1.10,007,pre,10\n1.10,007,post,10.4\n")
    assert samples[["joules", "boot", "block", "setting", "work"]].isna().all(axis=None)
    (row,) = verdicts(samples, 1).to_dict("records")
    assert (row["comparison"], row["benchmark"], row["overhead_pct"]) == ("1.10", "007", pytest.approx(4))


@pytest.mark.parametrize(
    "save",
    [lambda table: table.to_csv(), lambda table: table.to_json(orient="records"), lambda table: table.to_parquet()],
)
def test_invalid_runs_are_left_out_unchecked(read, save):
    assert list(read(save(TABLE.assign(valid=[False, True], work=[0, 5])))["side"]) == ["post"]


def test_designs_layouts_and_controls(read):
    table = TABLE.assign(design=["Sequential", "sequential 5-20"], layout=["-", "shifted"], control=["", "Yes"])
    assert read(table.to_csv())[["design", "layout", "control"]].to_dict("list") == {
        "design": ["sequential 6-138", "sequential 5-20"],
        "layout": [None, "shifted"],
        "control": [False, True],
    }


def test_the_formula_guard_is_undone_in_tables_only(read):
    table = TABLE.assign(comparison=["'-O2", "'tis"], setting="'=x")
    assert read(table.to_csv())[["comparison", "setting"]].to_numpy().tolist() == [["-O2", "=x"], ["'tis", "=x"]]
    assert read(table.to_json(orient="records"))["comparison"][0] == "'-O2"


@pytest.mark.parametrize(
    ("column", "written", "meant"),
    [
        ("seconds", ["1,234", "0,5"], [1.234, 0.5]),
        ("seconds", ["10,123", "10,456"], [10.123, 10.456]),
        ("seconds", ["1.234", "1.234,5"], [1234, 1234.5]),
        ("seconds", ["1,234", "1,234.5"], [1234, 1234.5]),
        ("seconds", ["1 234,5", "1'234.5", "+2", "1,5E-3", ".5"], [1234.5, 1234.5, 2, 0.0015, 0.5]),
        ("joules", ["1.234", "2"], [1.234, 2]),
        ("work", ["50,000", "999"], [50000, 999]),
    ],
)
def test_numbers_are_read_by_their_neighbours(read, column, written, meant):
    assert list(read(column_of(written, column))[column]) == meant


@pytest.mark.parametrize("written", [["987", "1,234"], ["987", "1.234"], ["10.5", "10,123"], ["10,5", "10.123"]])
def test_an_ambiguous_number_is_not_guessed(read, written):
    with pytest.raises(UsageError, match=f"line 3: seconds is '{written[1]}'. That is ambiguous"):
        read(column_of(written))


@pytest.mark.parametrize("value", ["-1", "0", "inf", "1e999", "1e300", "1e-300", "fast", "1.2.3", "1 2", "5 ms"])
@pytest.mark.parametrize("column", ["seconds", "joules", "work"])
def test_a_bad_number_names_its_line(read, column, value):
    with pytest.raises(UsageError, match=f"line 5: {column} is '{value}'"):
        read("Title\n\n" + column_of(["1", value], column))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{HEADER}\n\na,b,during,1\n", "line 3: side is 'during'"),
        (f"{HEADER}\na,b,pre,nan\n", "line 2: seconds is 'nan'"),
        (f"{HEADER}\na,b,pre\n", "line 2: seconds is empty"),
        (f"{HEADER}\na,b,pre,1\0005\n", "line 2: seconds is '1.x005'"),
        (f"{HEADER}\n,b,pre,1\n", "line 2: comparison is empty"),
        (f"{HEADER},valid\na,b,pre,1,maybe\n", "line 2: valid is 'maybe'"),
        (f"{HEADER},control\na,b,pre,1,maybe\n", "line 2: control is 'maybe'"),
        (f"{HEADER},design\na,b,pre,1,sequential 9-6\n", "line 2: design is 'sequential 9-6'"),
        (f"{HEADER}\na,b,pre,10,5\n", "line 2: there are more cells"),
        (f'{HEADER}\n"a\nb",b,pre,1\na,b,pre,0\n', "line 4: seconds is '0'"),
        (f'{HEADER}\n"a,b,pre,1\n', "line 2: a quote"),
        (f"{HEADER}\n", "no valid sample"),
        ("comparison,benchmark,side\na,b,pre\n", "no column named seconds"),
        ("[]", "no valid sample"),
        ('[{"comparison": ', "not valid JSON"),
        ('[{"side": "pre"}, 1]', "item 2"),
        (json.dumps([{"comparison": "a", "benchmark": "b", "side": "pre", "seconds": [1]}]), "object 1: seconds"),
        (b"PAR1 and nothing else", "not a readable Parquet"),
    ],
)
def test_a_bad_file_says_what_is_wrong(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


@pytest.mark.parametrize(("save", "row"), [(workbook, "row 5"), (lambda table: table.to_parquet(), "row 2")])
def test_binary_formats_name_the_row_too(read, save, row):
    with pytest.raises(UsageError, match=f"{row}: seconds is '-2.5'"):
        read(save(TABLE.assign(seconds=[1, -2.5])))


@pytest.mark.parametrize("line", [4, 5])
def test_chunks_neither_change_a_file_nor_hide_a_fault(read, monkeypatch, line):
    whole = read(FORMS["title, gaps and a comment"])
    monkeypatch.setattr("patchwatt.analysis.sheet._ROWS_AT_ONCE", 3)
    assert_frame_equal(read(FORMS["title, gaps and a comment"]), whole)
    with pytest.raises(UsageError, match=f"line {line}: there are more cells"):
        read(f"{HEADER}\n" + "a,b,pre,1\n" * (line - 2) + "a,b,pre,10,5\na,b,pre,1\n")


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match="Cannot read"):
        read_samples(tmp_path / "absent.csv")


def metered(column, pre, post, post_seconds=(10.1, 10.0, 10.2, 9.9, 10.05)):
    runs = [*zip(["pre"] * 5, (10.0, 10.1, 9.9, 10.2, 10.05), pre, strict=True)]
    runs += zip(["post"] * 5, post_seconds, post, strict=True)
    return f"{HEADER},{column}\n" + "".join(f"a,b,{side},{seconds},{value}\n" for side, seconds, value in runs)


@pytest.mark.parametrize(
    ("column", "good", "bad"), [("exit_status", 0, 1), ("Exit Code", "0.0", -9), ("status", "done", "Failed")]
)
def test_a_failed_run_is_left_out_and_counted(read, column, good, bad):
    content = metered(column, [good] * 5, [bad, *[good] * 4], (0, 10.0, 10.2, 9.9, 10.1))
    (row,) = verdicts(read(content), 1).to_dict("records")
    assert (row["n_post"], row["overhead_pct"]) == (4, pytest.approx(0))
    assert "Left out: 1 run that failed." in row["note"]
    with pytest.raises(UsageError, match=r"line 7: .*Half or more of this side's runs failed"):
        read(metered(column, [good] * 5, [bad] * 3 + [good] * 2))


def test_a_unit_column_converts(read):
    content = metered("Unit", ["s"] * 5, ["ms", "MS", "µs", "sec", "min"], (10100, 10000, 10.2e6, 9.9, 0.1675))
    assert list(read(content)["seconds"][5:]) == pytest.approx([10.1, 10.0, 10.2, 9.9, 10.05])
    assert list(read(f"{HEADER},joules,energy_unit\na,b,pre,1,2,J\na,b,post,1,2,kJ\n")["joules"]) == [2, 2000]


@pytest.mark.parametrize(("pre", "post"), [("fork", "fork"), ("s", "")])
def test_a_unit_that_changes_nothing(read, pre, post):
    assert read(metered("unit", [pre] * 5, [post] * 5))["seconds"].max() == 10.2


@pytest.mark.parametrize(
    ("pre", "post", "message"),
    [("s", "ticks", "cannot be converted"), ("ms", "", "cannot be converted"), ("ops/s", "ops/s", "That is a rate")],
)
def test_units_that_cannot_be_compared_are_refused(read, pre, post, message):
    with pytest.raises(UsageError, match=message):
        read(metered("unit", [pre] * 5, [post] * 5))
