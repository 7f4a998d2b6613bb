import difflib

import pytest
from elftools.elf.elffile import ELFFile

from patchwatt.estimate.binary.elf import vmlinux_of
from patchwatt.estimate.binary.line_table import LineTables
from patchwatt.estimate.binary.machine_code import compare_code
from patchwatt.kernel.change import FileChange, Hunk

SOURCE = r"""
#define noinline __attribute__((noipa))
#define LIMIT 4096
#define TEXT(x) #x
#define TEXT_OF(x) TEXT(x)
#define FEATURE 7
#define ALTERNATIVE(new) asm volatile("1: nop; nop; nop\n" \
    ".pushsection .altinstr_replacement, \"ax\"\n2: " new "\n3:\n.popsection\n" \
    ".pushsection .altinstructions, \"a\"\n.long 1b - ., 2b - .\n.word " TEXT_OF(FEATURE) \
    "\n.byte 3, 3b - 2b\n.popsection")
struct task { long state; long flags; };
const char linux_banner[] = "Linux version 6.1.0 (#1 Monday)";
int tries = 3;
static const short weights[] = { 1, 2, 3, 5, 8, 13 };
int limits[] = { 10, 20, 30, 40 };
volatile long sink;
noinline void say(const char *text, long number) { sink = *text + number; }
noinline void first(int x) { static int calls; sink = x + calls++; }
noinline void second(int x) { static int calls; say(__func__, x * calls++); }
noinline int clamp(int x) { return x > LIMIT ? -1 : x; }
noinline long flags_of(struct task *task) { return task->flags; }
noinline void retry(void) { say("trying again", tries); }
noinline int weigh(long i) { return weights[i]; }
noinline int *all_limits(void) { return limits; }
noinline void fence(void) { ALTERNATIVE("lfence"); }
noinline long subtract(long a, long b) { return a - b; }
noinline void complain(void)
{
    say("main.c:" TEXT_OF(__LINE__), __LINE__);
    sink = 30;
}
struct { void (*run)(int); } operations = { first };
noinline void choose(int x)
{
    switch (x) {
    case 0: first(4); break;
    case 1: sink = 9; break;
    case 2: second(x); sink++; break;
    case 3: case 4: retry(); break;
    case 5: sink--; break;
    case 6: fence(); break;
    }
}
"""


@pytest.fixture
def difference(link):
    def after(*replacements):
        edited = SOURCE
        for old, new in zip(replacements[::2], replacements[1::2], strict=True):
            assert edited.count(old) == 1
            edited = edited.replace(old, new)
        edits = difflib.SequenceMatcher(None, SOURCE.split("\n"), edited.split("\n")).get_opcodes()
        hunks = tuple(Hunk(a + (b > a), b - a, c + (d > c), d - c) for kind, a, b, c, d in edits if kind != "equal")
        (artifacts, pre), (_, post) = link(SOURCE), link(edited)
        assert pre != post
        return compare_code(artifacts, pre, post, [FileChange("main.c", "modified", hunks)])

    return after


def counted(symbols):
    return [symbol.name for symbol in symbols if symbol.spots]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("volatile long sink;", "/* One more line. */\nvolatile long sink;"),
        ("volatile long sink;", "\n" * 200 + "volatile long sink;"),
        ("6.1.0 (#1 Monday)", "6.1.0-00001-g0123456789ab (#2 Wednesday, and long enough to shift what follows)"),
    ],
    ids=["comment", "line numbers that grow longer", "version"],
)
def test_what_is_not_a_change(difference, old, new):
    assert difference(old, new).is_same


@pytest.mark.parametrize(
    ("old", "new", "function"),
    [
        ("LIMIT 4096", "LIMIT 2048", "clamp"),
        ("long state;", "long state; long canary;", "flags_of"),
        ('"trying again"', '"trying anew!"', "retry"),
        ('"trying again"', '"trying again, at much greater length"', "retry"),
        ("    sink = 30;\n", "", "complain"),
        ("FEATURE 7", "FEATURE 8", "fence"),
        ('"lfence"', '"mfence"', "fence"),
        ("a - b", "b - a", "subtract"),
        ("sink = x + calls++;", 'static int other; say("a new string", other++); sink = x + calls++;', "first"),
    ],
    ids=["macro", "layout", "string", "longer string", "deletion", "feature", "alternative", "operands", "shifts"],
)
def test_only_the_changed_function_differs(difference, old, new, function):
    found = difference(old, new)
    assert [each.name for each in found.functions] == counted(found.functions) == [function]
    assert not found.doubts


def test_renamed_registers_beside_a_real_change_are_not_counted(link):
    def kernel(register, value):
        body = f'asm volatile("mov $1, %{register}; add %{register}, (%rdi)");'
        return link(f"void hot(void) {{ {body} }}\nint cold(void) {{ return {value}; }}\n")

    (artifacts, pre), (_, post) = kernel("eax", 500), kernel("ecx", 600)
    found = compare_code(artifacts, pre, post, [FileChange("main.c", "modified", (Hunk(2, 1, 2, 1),))])
    assert ([each.name for each in found.functions], counted(found.functions)) == (["cold", "hot"], ["cold"])


def test_a_constant_that_changes_like_its_line_number_is_a_change(difference):
    assert SOURCE.split("\n").index("    sink = 30;") == 30 - 1
    assert counted(difference("    sink = 30;", "\n    sink = 31;").functions) == ["complain"]


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [("tries = 3", "tries = 4", "tries"), ("8, 13", "8, 14", "weights"), ("{ first }", "{ second }", "operations")],
)
def test_data_counts_through_code(difference, old, new, name):
    found = difference(old, new)
    assert (counted(found.data), found.functions, found.doubts) == ([name], (), ())


def test_data_whose_address_is_passed_around_stays_in_doubt(difference):
    assert "limits" in difference("30, 40", "30, 41").doubts[0]


def test_a_changed_jump_table_is_not_the_same(difference):
    assert not difference("case 3: case 4: retry", "case 3: retry", "case 5: sink--", "case 4: case 5: sink--").is_same


def test_the_boot_stub_is_not_the_same(link):
    (artifacts, pre), (_, post) = link(SOURCE), link("\n" + SOURCE.replace("\n", "", 1).replace("#1", "#2"))
    change = [FileChange("arch/x86/boot/main.c", "modified", (Hunk(1, 1, 1, 1),))]
    assert "boot stub" in compare_code(artifacts, pre, post, change).doubts[0]


@pytest.mark.parametrize("dwarf", [4, 5])
def test_line_tables_agree_with_pyelftools(link, dwarf):
    vmlinux = vmlinux_of(*link(SOURCE, dwarf))
    with vmlinux.path.open("rb") as file:
        info = ELFFile(file).get_dwarf_info()
        states = [entry.state for entry in info.line_program_for_CU(next(info.iter_CUs())).get_entries()]
    expected = [(s.address & 0xFFFFFFFF, "main.c", s.line, s.is_stmt) for s in states if s and not s.end_sequence]
    assert len(expected) > 50
    assert list(LineTables(vmlinux).rows_in("main.c")) == expected
