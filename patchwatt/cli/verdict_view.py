"""How verdicts read on a terminal. Limits stand next to the numbers."""

from patchwatt.cli.options import Format
from patchwatt.cli.output import Facts, Rows, print_rows, print_table, say
from patchwatt.store.results import VERDICT_COLUMNS

VERDICT_FILE_COLUMNS = ("comparison", *VERDICT_COLUMNS)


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
