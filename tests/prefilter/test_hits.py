from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from patchwatt.errors import InfraError
from patchwatt.guest.hypervisor import emulator
from patchwatt.prefilter.coverage import load_counts, record_coverage
from patchwatt.prefilter.elf import vmlinux_of
from patchwatt.prefilter.hits import Hits, LineHits, count_hits
from patchwatt.prefilter.machine_code import compare_code
from patchwatt.prefilter.plugin import api_version, counting_plugin
from patchwatt.suite.catalog import load_benchmarks
from tests.support import tiny

FORK, SOCK = (load_benchmarks()[name] for name in ("fork", "sock"))
SENDS = SOCK.work * 100
WORK = {name: each.work for name, each in load_benchmarks().items()}
FEATURE_TEST = tiny.Edit(
    "fork: flush on CPUs that need it",
    "kernel/fork.c",
    "/* Runs once for each fork, and many times at boot. */\nnoinline int copy_process(unsigned int flags)\n{\n",
    "unsigned int boot_cpu_data;\n\nstatic noinline void flush(void)\n{\n\tnr_threads ^= 5;\n}\n\n"
    "noinline int copy_process(unsigned int flags)\n{\n\tif (boot_cpu_data & 4)\n\t\tflush();\n",
)


def hits_of(lab, *edits, pre=None, threshold=100):
    pre = pre or lab.base
    post = lab.commit(*edits, parent=pre)
    kernels, change = (lab.kernel(pre), lab.kernel(post)), lab.change(pre, post)
    difference = compare_code(lab.artifacts, *kernels, change)
    hits = count_hits(lab.artifacts, *kernels, change, difference, *map(lab.coverage, (pre, post)), threshold, WORK)
    return {each.benchmark: each for each in hits}


def selected(hits):
    return [name for name, each in hits.items() if each.selected]


def test_a_new_branch_counts_each_time_it_is_evaluated(lab):
    hits = hits_of(lab, tiny.HOT_FIX, threshold=SENDS)
    assert selected(hits) == ["sock"]
    assert hits["sock"].code_hits == SENDS <= hits["sock"].line_hits
    assert hits["sock"].lines[0] == LineHits("net/core/sock.c", 7, "post", SENDS)
    assert (hits["fork"].line_hits, hits["fork"].code_hits) == (0, 0)
    assert TypeAdapter(Hits).validate_json(TypeAdapter(Hits).dump_json(hits["sock"])) == hits["sock"]


def test_a_macro_counts_through_its_machine_code_and_not_at_boot(lab):
    hits = hits_of(lab, tiny.MACRO_FIX)
    assert selected(hits) == ["fork"]
    assert (hits["fork"].line_hits, hits["fork"].code_hits) == (0, FORK.work)


def test_an_occasional_line_near_the_threshold_is_kept_in_doubt_and_a_steady_one_is_not(lab):
    """On udp, CVE-2026-43303 once had 77 hits here and over 100 under gdb."""
    code = "\tstatic unsigned int calls;\n\tif (++calls % 5 == 0)\n\t\tnr_threads ^= 5;"
    pre = lab.commit(tiny.insertion("fork: now and then", "kernel/fork.c", "\tinit_task.children++;", code))
    edit = tiny.Edit("fork: flush more", "kernel/fork.c", "^= 5", "^= 7")
    fork = hits_of(lab, edit, pre=pre)["fork"]
    assert fork.selected and 25 <= fork.line_hits < 100
    assert "depend on timing" in fork.reason
    assert selected(hits_of(lab, edit, pre=pre, threshold=FORK.work)) == []
    assert selected(hits_of(lab, tiny.MACRO_FIX, threshold=FORK.work + 1)) == []


def test_inlined_and_deleted_lines_count(lab):
    hits = hits_of(lab, tiny.INLINE_FIX, tiny.Edit("", "net/core/sock.c", "\tsock_bytes += length;\n", ""))
    assert (hits["fork"].line_hits, hits["sock"].line_hits) == (FORK.work, SENDS)
    assert [line.side for line in hits["sock"].lines] == ["pre"]


def test_a_comment_stands_for_the_next_line_only_inside_a_function(lab):
    above = tiny.Edit("", "kernel/fork.c", "Runs once", "It runs once")
    inside = tiny.insertion("", "net/core/sock.c", "\tsock_bytes +=", "\t/* Count them. */")
    hits = hits_of(lab, tiny.COLD_FIX, above, inside)
    assert [(each.line_hits, each.code_hits) for each in hits.values()] == [(0, 0), (SENDS, 0), (0, 0)]
    assert selected(hits) == ["sock"]


def test_a_comment_alone_is_the_same_machine_code(lab):
    post = lab.commit(tiny.COMMENT_ONLY)
    assert compare_code(lab.artifacts, lab.kernel(lab.base), lab.kernel(post), lab.change(lab.base, post)).is_same


def test_code_for_another_cpu_is_kept_where_its_test_runs(lab):
    hits = hits_of(lab, tiny.Edit("fork: flush more", "kernel/fork.c", "^= 5", "^= 7"), pre=lab.commit(FEATURE_TEST))
    assert selected(hits) == ["fork"]
    assert (hits["fork"].line_hits, hits["fork"].code_hits) == (0, 0)
    assert "other CPUs" in hits["fork"].reason


def test_a_failed_benchmark_has_no_hits(lab):
    kernel = lab.kernel(lab.base)
    absent = replace(FORK, name="absent", stressor="absent")
    coverage = record_coverage(lab.settings, lab.artifacts, kernel, "", [absent, FORK])
    assert (coverage["absent"].artifact, coverage["fork"].problem) == (None, None)
    difference = compare_code(lab.artifacts, kernel, kernel, [])
    hits, _ = count_hits(lab.artifacts, kernel, kernel, [], difference, coverage, coverage, 100, WORK)
    assert (hits.line_hits, hits.code_hits, hits.selected) == (None, None, False)
    assert coverage["absent"].problem in hits.reason


def test_an_instruction_across_a_page_boundary_counts_once(lab):
    code = r"jmp 1f; .balign 4096; .skip 4090; 1: nop; nop; nop; .globl across; across: movl $1, %%eax; nop"
    commit = lab.commit(tiny.insertion("pad", "kernel/fork.c", "\tinit_task.children++;", f'asm("{code}" ::: "eax");'))
    counts = load_counts(lab.artifacts, lab.coverage(commit))["fork"]
    symbol = vmlinux_of(lab.artifacts, lab.kernel(commit)).elf.get_section_by_name(".symtab").get_symbol_by_name
    across = symbol("across")[0]["st_value"]
    assert across % 4096 == 4093
    assert [counts.total([address]) for address in (across - 1, across, across + 5)] == [FORK.work] * 3


def test_a_qemu_that_refuses_the_plugin_is_named(settings):
    installed = emulator(settings)
    of_the_other_api = replace(installed, version="9.0.0" if api_version(installed.version) == 1 else "7.2.0")
    with pytest.raises(InfraError, match="cannot load the counting plugin"):
        counting_plugin(settings.home, of_the_other_api)
