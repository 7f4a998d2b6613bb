"""How the counters of a comparison read on a terminal."""

from patchwatt.cli.output import ABSENT, Facts, Rows, figure, print_table, say, say_wrapped

_TESTS = "* p < 0.05, uncorrected: a t-test if both sides look normal, else Wilcoxon's. Both need n >= 3."


def print_counter_tables(tables: Rows) -> None:
    for table in tables:
        say(f"\nCounters of {table['comparison']}, {table['benchmark']}, per unit of work, {table['setting']}")
        print_events(table["events"], with_legend=table is tables[-1])


def print_events(events: Rows, *, with_legend: bool = True) -> None:
    lines = [_line(row) for row in events]
    print_table(lines, list(lines[0]), right=["pre", "post", "change %", "SEM", "n", "p", "paper %"])
    if with_legend:
        say_wrapped(_TESTS)


def _line(row: Facts) -> dict[str, str | None]:
    p = row["p_value"]
    return {
        "event": row["event"],
        "pre": f"{row['pre']:.5g}",
        "post": f"{row['post']:.5g}",
        "change %": figure(row["change_pct"], "+.2f"),
        "SEM": figure(row["sem_pct"], ".2f"),
        "n": str(row["n_pre"]) if row["n_pre"] == row["n_post"] else f"{row['n_pre']}+{row['n_post']}",
        "test": row["test"],
        "p": ABSENT if p is None else "*" * row["significant"] + ("<.001" if p < 0.001 else f"{p:.3f}"),
    } | ({"paper %": figure(row["published_pct"], "+g")} if "published_pct" in row else {})
