"""How one CVE or comparison reads on a terminal: the outcome, then what it rests on."""

from statistics import fmean
from textwrap import indent

from patchwatt.cli.options import Format
from patchwatt.cli.output import Facts, Rows, print_table, say, write_json
from patchwatt.cli.verdict_view import print_verdicts

HIT_COLUMNS = ("name", "hits", "code_hits", "selected", "reason")


def print_evidence(facts: Facts, form: Format) -> None:
    if form is Format.JSON:
        write_json(facts)
        return
    if form is Format.CSV:
        print_verdicts(facts["verdicts"], form)
        return
    say(f"{facts['name']}: {facts['outcome'] or 'not asked for'}" + (f" ({facts['title']})" if facts["title"] else ""))
    if facts["reason"]:
        say(indent(facts["reason"], "  "))
    if facts["benchmarks"]:
        say("\nExecutions in one run: of the changed lines (hits) and of the changed machine code, counted emulated")
        print_table(facts["benchmarks"], HIT_COLUMNS)
    _print_instructions([row["instructions"] for row in facts["benchmarks"] if row["instructions"]])
    if facts["verdicts"]:
        say()
        print_verdicts(facts["verdicts"], form)
    say()
    for label, value in _provenance(facts):
        if value:
            say(f"{label + ':':<14}{value}")


def _print_instructions(costs: Rows) -> None:
    if lines := [_instructions_line(cost) for cost in costs if not cost["problem"]]:
        say(f"\nKernel instructions added per unit of work, emulated from {costs[0]['states']} start states (not time)")
        print_table(lines, list(lines[0]), right=["changed functions", "whole kernel", "spread", "out of"])
    for cost in costs:
        if cost["problem"]:
            say(f"Instructions of {cost['benchmark']}: not counted: {cost['problem']}")


def _instructions_line(cost: Facts) -> dict[str, str | None]:
    changed, whole = cost["changed"], cost["whole"]
    return {
        "benchmark": cost["benchmark"],
        "per": cost["unit"],
        "changed functions": changed and _over_states(changed),
        "most in": ", ".join(f"{each['name']} {each['added']['mean']:+.1f}" for each in cost["functions"][:2]),
        "whole kernel": f"{whole['difference']:+,.0f}",
        "spread": f"{whole['spread']:,.0f}",
        "out of": f"{whole['pre']:,.0f}",
        "whole kernel is": whole["verdict"],
    }


def _over_states(added: Facts) -> str:
    # Then the benchmark calls these functions more often in some states than in others, whatever the fix does.
    is_unsteady = added["high"] - added["low"] > max(1, abs(added["mean"]))
    return ("unsteady " if is_unsteady else "") + "{mean:+.1f} ({low:+.1f}..{high:+.1f})".format_map(added)


def _provenance(facts: Facts) -> list[tuple[str, object]]:
    lines: list[tuple[str, object]] = [
        ("Decided by", facts["stage"] and f"the {facts['stage']} job"),
        ("Full log", facts["log"]),
    ]
    if cve := facts.get("cve"):
        lines += [
            ("Fix", " ".join(cve["commits"])),
            ("Fixed in", cve["fixed_in"]),
            ("Same fix", " ".join(cve["same_fix"])),
        ]
        lines += [("From", f"{feed}: {', '.join(told).replace('_', ' ')}") for feed, told in cve["sources"].items()]
        lines += [("Disagreement", text) for text in cve["disagreements"]]
        lines += [
            (
                "Other fix",
                f"{' '.join(fix['commits']) or 'none'} on {fix['branch']}: {fix['outcome']}"
                + (f", as {fix['comparison']!r}" if fix["comparison"] else ""),
            )
            for fix in cve["other_fixes"]
        ]
    if pair := facts["comparison"]:
        for side in ("pre", "post"):
            source = pair[f"{side}_commit"] or f"image {pair[f'{side}_kernel'][:12]}"
            lines.append((side.capitalize(), f"{source} {pair[f'{side}_options']}".strip()))
        lines += [("Files", " ".join(pair["files"][:8]) + (" ..." if len(pair["files"]) > 8 else ""))]
        lines += [("Config", pair["config"]), ("Compiler", pair["toolchain"])]
        lines += [("Warning", text) for text in pair["warnings"]]
    for setting in facts["settings"]:
        lines += [
            ("Machine", f"{setting['machine']}, {setting['host_cpu']}, Linux {setting['host_kernel']}"),
            ("Untuned", setting["mode"] != "emulated" and ", ".join(setting["untuned"])),
            ("Guest", setting["qemu_version"] and "{mode}, QEMU {qemu_version}, CPU {guest_cpu}".format_map(setting)),
            ("Why emulated", setting["why_emulated"]),
            ("Energy", setting["energy_missing"] and f"not measured: {setting['energy_missing']}"),
            ("Energy from", setting["energy_source"]),
            ("Caveat", setting["caveats"]),
            (
                "Left out",
                setting["invalid_runs"]
                and f"{setting['invalid_runs']} runs of {setting['benchmark']}: {setting['why_invalid']}",
            ),
        ]
    if idle := [setting["idle_watts"] for setting in facts["settings"] if setting["idle_watts"]]:
        lines.append(("Idle power", f"{fmean(idle):.1f} W"))
    if disturbed := sum(setting["disturbed_runs"] for setting in facts["settings"]):
        lines.append(("Disturbed", f"{disturbed} of the runs that count; the table `samples` says how"))
    return [*dict.fromkeys(lines), ("Repeat with", facts["repeat"])]
