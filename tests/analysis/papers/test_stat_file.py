import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchwatt.analysis.papers.stat_file import parse
from patchwatt.base.errors import UsageError

FOR_PEOPLE = """
 Performance counter stats for 'sleep 1' (3 runs):

          1{0}234{1}50 msec task-clock                #    0{1}001 CPUs utilized            ( +-  2{1}10% )
         1{0}234{0}567      cycles:G                  #    2{1}100 GHz
                                                  #    0{1}81  stalled cycles per insn
   <not supported>      LLC-loads

       1{1}001234567 seconds time elapsed

       0{1}001000000 seconds user
            1{1}0012 +- 0{1}0001 seconds time elapsed  ( +-  0{1}01% )
"""
FORMS = {
    "semicolons": "# started on Fri\n\n1234.50;msec;task-clock;9;100.00;0.4;CPUs\n1234567;;cycles:G;9;100.00;;\n"
    ";;;;;0.81;stalled cycles per insn\n<not supported>;;LLC-loads;0;100.00;;\n",
    "commas, repeated": "1234.50,msec,task-clock,1.20%,9,100.00,,\n1234567,,CPU_CLK_UNHALTED.THREAD,13.61%,9,100.00,,\n"
    "<not supported>,,LLC-loads,0.00%,0,100.00,,\n",
    "decimal commas": "1234,50;msec;task-clock;9;100,00;;\n1234567;;cpu/cycles/G;9;100,00;;\n"
    "<not supported>;;LLC-loads;0;100,00;;\n",
    "commas for both": "1234,50,msec,task-clock,9,100,00,0,4,CPUs utilized\n1234567,,cycles,1,20%,9,100,00,,\n"
    "<not supported>,,LLC-loads,0,100,00,,\n",
    "from a spreadsheet": '\ufeff"1234.5"\t"msec"\t"task-clock"\t9\t100\r\n1234567\t\tcycles\t9\t100\t\t\r\n'
    "<not supported>\t\tLLC-loads\t0\t100\r\n",
    "retyped": "1234.50, msec, task-clock, 9, 100\n\x1b[1m1234567\x1b[0m, , cycles \n<not\u00a0supported>,,LLC-loads",
    "intervals": "  1.000100000;1234.50;msec;task-clock;9;100.00;;\n  1.000100000;1234000;;cycles;9;100.00;;\n"
    "  2.000200000;<not counted>;;cycles;0;100.00;;\n  3.000300000;567;;cycles;9;100.00;;\n"
    "  3.000300000;<not supported>;;LLC-loads;0;100.00;;\n",
    "by CPU and core": "CPU0;1234000;;cycles;9;100.00;;\nCPU1;567;;cycles;9;100.00;;\n"
    "S0-D0-C0;2;1234.50;msec;task-clock;9;100.00;;\nS0;4;<not supported>;;LLC-loads;0;100.00;;\n",
    "user and kernel": "1234.50;msec;task-clock;9;100.00;;\n1234000;;cycles:u;9;100.00;;\n567;;cycles:k;9;100.00;;\n"
    "<not supported>;;LLC-loads;0;100.00;;\n",
    "two runs": "1234.50;msec;task-clock;9;100.00;;\n1234566;;cycles;9;100.00;;\n1234568;;cycles;9;100.00;;\n"
    "<not supported>;;LLC-loads;0;100.00;;\n",
    "JSON": '{"counter-value" : "1234.500000", "unit" : "msec", "event" : "task-clock", "pcnt-running" : 100.00}\n'
    '{"counter-value" : "1234567.000000", "unit" : "", "event" : "cycles", "pcnt-running" : 100.00}\n'
    '{"counter-value" : "<not supported>", "unit" : "", "event" : "LLC-loads", "pcnt-running" : 100.00}\n',
    **{f"for people, 1{marks[0]}234": FOR_PEOPLE.format(*marks) for marks in (",.", ".,", "\u202f,", ("", "."))},
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_counts(text):
    found = parse(text)
    assert found.counts == {"task-clock": 1234.5, "cycles": 1234567}
    assert (found.absent, found.user_only) == ({"llc-loads": "not supported"}, set())


@pytest.mark.parametrize(
    "line",
    [
        "800;;branches;9;57.14;;",
        "800,,branches,9,57,14,,",
        "800.0,,branches,9.0,5.714E+01,,",
        "800;;branches;9.000.000;57,14;;",
        "800;;branches;1.20%;9;57.14;;",
        "   800      branches      #  1.2 M/sec      ( +-  1.20% )  (57.14%)",
        "   800      branches                        (57,14%)",
    ],
)
def test_a_multiplexed_count_is_only_an_estimate(line):
    found = parse(line)
    assert (found.counts, found.estimates) == ({}, {"branches": 800})
    assert "57.14 %" in found.absent["branches"]


@pytest.mark.parametrize(
    ("big", "small", "counts"),
    [
        ("1000;;{};9;100.00", "<not counted>;;{};0;0.00", {"cycles": 1000}),
        ("1000;;{};9;75.00", "400;;{};3;25.00", {"cycles": 850}),
        ("1000;;{};9;100.00", "400;;{};9;100.00", {"cycles": 1400}),
        ("1000;;{};9;50.00", "400;;{};3;25.00", {}),
        ("1000;;{};9;75.00", "<not supported>;;{};0;100.00", {}),
    ],
)
def test_a_hybrid_cpus_kinds_of_core_add_up(big, small, counts):
    assert parse(f"{big.format('cpu_core/cycles:G/')}\n{small.format('cpu_atom/cycles/G')}").counts == counts


def test_a_name_with_commas_or_a_colon_stays_whole():
    found = parse("7,,cpu/event=0xa3,umask=0x04/,9,100.00,,\n8,,raw_syscalls:sys_enter,9,100.00,,\n9,,cs:u,9,100.00,,")
    assert found.counts == {"event=0xa3,umask=0x04": 7, "raw_syscalls:sys_enter": 8, "context-switches": 9}
    assert found.user_only == {"context-switches"}


def test_a_total_beside_its_parts_is_ambiguous():
    with pytest.raises(UsageError, match="both as a total and by interval"):
        parse("CPU0;5;;cycles;9;100.00;;\n5;;cycles;9;100.00;;")


@given(st.lists(st.sampled_from([*'0;,. \n{}/:%"', "12", "cycles", "cpu/", "msec", "<not counted>"])).map("".join))
def test_any_text_gives_counts_or_none(text):
    found = parse(text)
    assert all(count >= 0 for count in found.counts.values())
    assert not found.counts.keys() & found.absent.keys()


def test_a_file_that_a_spreadsheet_saved_is_not_misread():
    found = parse("1,234;;a;9;100.00\n1.234.567;;b;9;100,00\n1 234;;c;9;100\n1.23E+11;;d;9;100\n1.234;msec;e;9;100")
    assert found.counts == {"a": 1234, "b": 1234567, "c": 1234, "e": 1.234}
    assert found.absent == {"d": "a spreadsheet has rounded it to 1.23E+11"}
