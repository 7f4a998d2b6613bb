from pydantic import TypeAdapter

from patchwatt.base.comparison import SIDES
from patchwatt.estimate.binary.function_diff import CodeDifference
from patchwatt.estimate.binary.machine_code import compare_code
from patchwatt.estimate.prefilter.hits import count_hits, may_run
from patchwatt.estimate.profile import NoProfile
from patchwatt.estimate.results import Hits, LineHits
from patchwatt.guest.suite.catalog import load_benchmarks
from tests.support import tiny

FORK, SOCK = (load_benchmarks()[name] for name in ("fork", "sock"))
SENDS = SOCK.work * 100
FEATURE_TEST = tiny.Edit(
    "fork: flush on CPUs that need it",
    "kernel/fork.c",
    "/* Runs once for each fork, and many times at boot. */\nnoinline int copy_process(unsigned int flags)\n{\n",
    "unsigned int boot_cpu_data;\n\nstatic noinline void flush(void)\n{\n\tnr_threads ^= 5;\n}\n\n"
    "noinline int copy_process(unsigned int flags)\n{\n\tif (boot_cpu_data & 4)\n\t\tflush();\n",
)


def hits_of(lab, *edits, pre=None, threshold=100, run_seconds=None):
    pre = pre or lab.base
    post = lab.commit(*edits, parent=pre)
    commits, change = {"pre": pre, "post": post}, lab.change(pre, post)
    kernels, profiles = ({side: of(commit) for side, commit in commits.items()} for of in (lab.kernel, lab.profiles))
    difference = compare_code(lab.artifacts, *kernels.values(), change)
    hits = count_hits(lab.artifacts, kernels, change, difference, profiles, threshold, run_seconds)
    reached = may_run(lab.artifacts, kernels["pre"], change, difference, profiles["pre"])
    assert {each.name for each in hits if each.selected} <= set(reached), "or it would not have been profiled again"
    return {each.name: each for each in hits}


def selected(hits):
    return [name for name, each in hits.items() if each.selected]


def test_only_a_benchmark_that_enters_a_changed_function_needs_another_profile(lab):
    post = lab.commit(tiny.HOT_FIX)
    kernels, change = {"pre": lab.kernel(lab.base), "post": lab.kernel(post)}, lab.change(lab.base, post)
    difference, before = compare_code(lab.artifacts, *kernels.values(), change), lab.profiles(lab.base)
    assert may_run(lab.artifacts, kernels["pre"], change, difference, before) == ["sock"]
    profiles = {"pre": before, "post": {"sock": lab.profiles(post)["sock"]}}
    hits = count_hits(lab.artifacts, kernels, change, difference, profiles, 100, None)
    assert [(each.name, each.selected, each.code_hits) for each in hits] == [
        *(("fork", False, 0), ("sock", True, SENDS), ("cpu", False, 0))
    ]


def test_a_new_branch_counts_each_time_it_is_evaluated(lab):
    hits = hits_of(lab, tiny.HOT_FIX, threshold=SENDS)
    assert selected(hits) == ["sock"]
    assert hits["sock"].code_hits == SENDS <= hits["sock"].hits
    assert hits["sock"].lines[0] == LineHits("net/core/sock.c", 7, "post", SENDS)
    assert (hits["fork"].hits, hits["fork"].code_hits) == (0, 0)
    assert TypeAdapter(Hits).validate_json(TypeAdapter(Hits).dump_json(hits["sock"])) == hits["sock"]


def test_a_macro_counts_through_its_machine_code_and_not_at_boot(lab):
    hits = hits_of(lab, tiny.MACRO_FIX)
    assert selected(hits) == ["fork"]
    assert (hits["fork"].hits, hits["fork"].code_hits) == (0, FORK.work)


def test_the_threshold_is_for_the_work_of_a_measured_run(lab):
    code = "\tstatic unsigned int calls;\n\tif (++calls % 31 == 0)\n\t\tnr_threads ^= 5;"
    pre = lab.commit(tiny.insertion("fork: now and then", "kernel/fork.c", "\tinit_task.children++;", code))
    edit = tiny.Edit("fork: flush more", "kernel/fork.c", "^= 5", "^= 7")
    assert selected(hits_of(lab, edit, pre=pre)) == []
    hits = hits_of(lab, edit, pre=pre, run_seconds=30)
    assert (selected(hits), hits["fork"].hits) == (["fork"], FORK.work // 31)
    assert "in a measured run" in hits["fork"].reason
    assert selected(hits_of(lab, tiny.MACRO_FIX, threshold=FORK.work + 1)) == []
    assert selected(hits_of(lab, tiny.MACRO_FIX, threshold=FORK.work + 1, run_seconds=30)) == ["fork"]


def test_inlined_and_deleted_lines_count(lab):
    hits = hits_of(lab, tiny.INLINE_FIX, tiny.Edit("", "net/core/sock.c", "\tsock_bytes += length;\n", ""))
    assert (hits["fork"].hits, hits["sock"].hits) == (FORK.work, SENDS)
    assert [line.side for line in hits["sock"].lines] == ["pre"]


def test_a_comment_stands_for_the_next_line_only_inside_a_function(lab):
    above = tiny.Edit("", "kernel/fork.c", "Runs once", "It runs once")
    inside = tiny.insertion("", "net/core/sock.c", "\tsock_bytes +=", "\t/* Count them. */")
    hits = hits_of(lab, tiny.COLD_FIX, above, inside)
    assert [(each.hits, each.code_hits) for each in hits.values()] == [(0, 0), (SENDS, 0), (0, 0)]
    assert selected(hits) == ["sock"]


def test_a_comment_alone_is_the_same_machine_code(lab):
    post = lab.commit(tiny.COMMENT_ONLY)
    assert compare_code(lab.artifacts, lab.kernel(lab.base), lab.kernel(post), lab.change(lab.base, post)).is_same


def test_code_for_another_cpu_is_kept_where_its_test_runs(lab):
    hits = hits_of(lab, tiny.Edit("fork: flush more", "kernel/fork.c", "^= 5", "^= 7"), pre=lab.commit(FEATURE_TEST))
    assert selected(hits) == ["fork"]
    assert (hits["fork"].hits, hits["fork"].code_hits) == (0, 0)
    assert "other CPUs" in hits["fork"].reason


def test_a_failed_benchmark_has_no_hits(lab):
    kernels = dict.fromkeys(SIDES, lab.kernel(lab.base))
    profiles = {"pre": lab.profiles(lab.base), "post": lab.profiles(lab.base) | {"fork": NoProfile("it gave up")}}
    fork, *_ = count_hits(lab.artifacts, kernels, [], CodeDifference(), profiles, 100, None)
    assert fork == Hits("fork", None, None, False, "failed on the post kernel: it gave up", has_failed=True)
