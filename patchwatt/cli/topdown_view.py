"""How Top-Down reads: the tree of nodes, then the events behind it."""

from patchwatt.cli.counter_view import print_events
from patchwatt.cli.options import Format
from patchwatt.cli.output import Facts, Rows, figure, print_table, say, say_wrapped, write_csv, write_json

CSV_COLUMNS = (
    *("comparison", "benchmark", "node", "under", "level", "pre_pct", "post_pct", "change_pct", "ppp_pct", "clock"),
    *("clock_change_pct", "significant_events", "note", "formulas", "smt", "setting", "warnings"),
)
_LEGEND = (
    "pre, post: the share of slots or cycles. change: post over pre. PPP: that ratio over the clock's, as by Huerta "
    "and Lilja. Shares are per cycle already, so PPP falls when a run merely takes more cycles."
)


def print_top_down(results: Rows, form: Format) -> None:
    if form is Format.JSON:
        write_json(results)
    elif form is Format.CSV:
        write_csv(({**result, **node} for result in results for node in result["nodes"]), CSV_COLUMNS)
    else:
        for result in results:
            _print_one(result, is_last=result is results[-1])
        say_wrapped(_LEGEND)


def _print_one(result: Facts, *, is_last: bool) -> None:
    say(", ".join(filter(None, (result["comparison"], result["benchmark"], result["setting"]))))
    say(f"Formulas: {result['formulas']}, SMT {'on' if result['smt'] else 'off'}\n")
    notes = list(dict.fromkeys(node["note"] for node in result["nodes"] if node["note"]))
    lines = [_line(node, notes) for node in result["nodes"]]
    print_table(lines, list(lines[0]), right=list(lines[0])[1:])
    for text in [*(f"[{number}] {note}" for number, note in enumerate(notes, 1)), *result["warnings"]]:
        say_wrapped(text)
    say("\nEvents" + ", per unit of work" * bool(result["benchmark"]))
    print_events(result["events"], with_legend=is_last)
    if not is_last:
        say()


def _line(node: Facts, notes: list[str]) -> dict[str, str]:
    mark = f" [{notes.index(node['note']) + 1}]" if node["note"] else ""
    return {
        "node": "  " * (node["level"] - 1) + node["node"] + mark,
        "pre %": figure(node["pre_pct"], ".2f"),
        "post %": figure(node["post_pct"], ".2f"),
        "change %": figure(node["change_pct"], "+z.2f"),
        "PPP %": figure(node["ppp_pct"], "+z.2f"),
        "clock %": figure(node["clock_change_pct"], "+z.2f"),
    }
