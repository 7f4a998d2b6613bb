"""Where a result comes from, as labelled lines, from the facts that `evidence` gathers."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from patchwatt.sides import SIDES

MOST_WARNINGS = 15


def provenance(facts: Mapping[str, Any]) -> list[tuple[str, str]]:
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
        lines += [("Warning", text) for text in pair["warnings"][:MOST_WARNINGS]]
        if (more := len(pair["warnings"]) - MOST_WARNINGS) > 0:
            lines.append(("Warning", f"{more} more about the config. --format json has them all."))
    for setting in facts["settings"]:
        lines += [
            ("Machine", f"{setting['machine']}, {setting['host_cpu']}, Linux {setting['host_kernel']}"),
            ("Untuned", setting["mode"] != "emulated" and ", ".join(setting["untuned"])),
            ("Guest", setting["qemu_version"] and "{mode}, QEMU {qemu_version}, CPU {guest_cpu}".format_map(setting)),
            ("Guest options", setting["guest_options"]),
            *((f"{side.capitalize()} mitigations", _modes(setting["mitigations"].get(side))) for side in SIDES),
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
    lines.append(("Repeat with", facts["repeat"]))
    return [(label, str(value)) for label, value in dict.fromkeys(lines) if value]


def _modes(active: Mapping[str, str] | None) -> str | None:
    return None if active is None else ", ".join(f"{name} ({mode})" for name, mode in sorted(active.items())) or "none"
