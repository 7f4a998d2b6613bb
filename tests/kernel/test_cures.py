import pytest

from patchwatt.kernel.cures import known_cures

# For each cure, the least of a file that needs it.
AILING = {
    "compiler-header": "#include gcc_header(__GNUC__)\n",
    "default-pie": "KBUILD_CPPFLAGS := -D__KERNEL__\n",
    "force-order": "unsigned long __force_order;\n",
    "host-common-symbols": "YYLTYPE yylloc;\n",
    "ilog2": "int ____ilog2_NaN(void);\n\t(n) < 1 ? ____ilog2_NaN() : \\\n\t\t____ilog2_NaN() \\\n",
    "objtool-empty-object": 'WARN("missing symbol table");\n\t\treturn -1;\n',
    "objtool-warnings": "CFLAGS += -Wall -Werror -O2\n",
    "page-size": "LDFLAGS := -m elf_$(UTS_MACHINE)\n",
    "plt32-image": "\tcase R_X86_64_PC32:\n",
    "plt32-modules": "\tcase R_X86_64_PC32:\n",
    "secondary-canary": "\tcpu_startup_entry(CPUHP_ONLINE);\n}\n",
    "selinux-families": "#include <sys/socket.h>\n#if PF_MAX > 44\n",
    "subcmd-warnings": "  CFLAGS += -Werror\n",
}


@pytest.mark.parametrize("cure", known_cures(), ids=lambda cure: cure.name)
def test_a_cure_knows_its_patient_and_cures_it_once(cure):
    ailing = AILING[cure.name]
    assert cure.is_needed_by(ailing.encode())
    assert not cure.is_needed_by(None)
    assert cure.flags or cure.edits
    for edit in cure.edits:
        cured = edit.applied_to(ailing)
        assert cured != ailing
        assert edit.applied_to(cured) == cured
        assert cured.count("\n") == ailing.count("\n"), "line numbers must still match the commit's"
        assert edit.path != cure.path or not cure.is_needed_by(cured.encode())
