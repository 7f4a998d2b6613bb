"""How verdicts, evidence and the status read on a terminal. Limits stand next to the numbers."""

from collections.abc import Mapping
from textwrap import indent
from typing import Any

from patchwatt.cli.options import Format
from patchwatt.cli.output import Rows, duration, print_rows, print_table, say, write_json
from patchwatt.store.results import VERDICT_COLUMNS

Facts = Mapping[str, Any]

VERDICT_FILE_COLUMNS = ("comparison", *VERDICT_COLUMNS)
HIT_COLUMNS = ("name", "hits", "code_hits", "selected", "reason")


def print_verdicts(verdicts: Rows, form: Format) -> None:
    if form is not Format.TABLE or not verdicts:
        print_rows(
            verdicts, VERDICT_FILE_COLUMNS, form, empty="No samples yet. `patchwatt run` or `compare` takes some."
        )
        return
    for setting in dict.fromkeys(_place(row["setting"]) for row in verdicts):
        group = [row for row in verdicts if _place(row["setting"]) == setting]
        notes = list(dict.fromkeys(row["note"] for row in group if row["note"]))
        lines = [_verdict_line(row, notes) for row in group]
        say(f"Verdicts, {setting}" if setting else "Verdicts")
        print_table(lines, list(lines[0]), right=["overhead", "99% interval", "SEM", "n", "MW p"])
        for number, note in enumerate(notes, 1):
            say(f"[{number}] {note}")
        if not any(row["metric"] == "energy" for row in group):
            say("Energy: not measured.")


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


def print_status(facts: Facts) -> None:
    stack = facts["stack"]
    stopped = [name for name, is_running in stack["services"].items() if not is_running]
    if stack["up"]:
        say(f"Stack: up at {stack['url']} (`patchwatt up` prints the login)")
    elif 0 < len(stopped) < len(stack["services"]) - 1:
        say(f"Stack: {', '.join(stopped)} stopped. `patchwatt up` starts them again.")
    else:
        say("Stack: down")
    for feed in facts["feeds"]:
        state = f"FAILED: {feed['error']}" if feed["error"] else f"{feed['records']} records"
        say(f"Feed {feed['source']}: {state}")
    say(f"CVEs: {facts['known']} known, {sum(row['cves'] for row in facts['funnel'])} asked for")
    for table, columns in (
        ("funnel", ["outcome", "cves"]),
        ("backfills", ["versions", "branch", "state", "cves", "pending"]),
    ):
        if facts[table]:
            say()
            print_table(facts[table], columns)
    say()
    for cves in facts["paused_runs"]:
        say(f"Paused until you repeat it: patchwatt run {cves}")
    if checked := facts["audits"]["checked"]:
        kept = ", ".join(facts["audits"]["kept"]) or "none"
        say(f"Of {checked} drops by tier 2 that were audited, tier 3 kept: {kept}")
    if facts["queue"]:
        queue = ", ".join(f"{count} {kind}" for kind, count in facts["queue"].items())
        say(f"Queue: {queue}; an estimated {duration(facts['estimated_seconds_left'])} of machine time left")
    else:
        say("Queue: empty")
    for job in facts["running"]:
        steps = f", {job['steps_done']} of {job['steps']}" if job["steps"] else ""
        activity = f"{job['activity'] or job['kind']}{steps}"
        say(f"Running for {duration(job['seconds'])} on {job['worker']}: {job['name']}, {activity}")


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


def _place(setting: str | None) -> str | None:
    """A label without its hash, which differs by benchmark."""
    return setting and setting.rsplit(" (", 1)[0]


def _verdict_line(row: Facts, notes: list[str]) -> dict[str, str | None]:
    def number(key: str, pattern: str) -> str | None:
        return None if row[key] is None else pattern.format(row[key])

    has_interval = row["ci_low"] is not None
    return {
        "comparison": row["comparison"],
        "benchmark": row["benchmark"],
        "metric": row["metric"],
        "overhead": number("overhead_pct", "{:+.2f}%"),
        "99% interval": f"{row['ci_low']:+.2f}..{row['ci_high']:+.2f}" if has_interval else "unknown",
        "SEM": number("sem_pct", "{:.2f}") or "unknown",
        "n": f"{row['n_pre']}+{row['n_post']}",
        "MW p": number("p_mannwhitney", "{:.3g}"),
        "verdict": row["verdict"] + (f" [{notes.index(row['note']) + 1}]" if row["note"] else ""),
    }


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
            ("Guest", f"{setting['mode']}, QEMU {setting['qemu_version']}, CPU {setting['guest_cpu']}"),
            ("Why emulated", setting["why_emulated"]),
            ("Energy", setting["energy_missing"] and f"not measured: {setting['energy_missing']}"),
            ("Energy from", setting["energy_source"]),
            (
                "Left out",
                setting["invalid_runs"]
                and f"{setting['invalid_runs']} runs of {setting['benchmark']}: {setting['why_invalid']}",
            ),
        ]
    return [*dict.fromkeys(lines), ("Repeat with", facts["repeat"])]
