"""How verdicts read on a terminal. Limits stand next to the numbers."""

import textwrap
from collections.abc import Iterable, Iterator

from patchwatt.analysis.results import VERDICT_COLUMNS, Verdict, place_of
from patchwatt.base.formats import one_line
from patchwatt.ui.cli.options import Format
from patchwatt.ui.cli.output import ABSENT, ROWS_AT_ONCE, chance, percent, print_rows, say, tell

_WIDTH = 100
_HEADINGS = ("benchmark", "metric", "overhead", "99% interval", "q", "verdict", "floor", "mean", "SEM", "MW p", "n")
_TO_THE_LEFT = ("benchmark", "metric", "verdict")


def print_verdicts(verdicts: Iterable[Verdict], form: Format) -> None:
    """There may be a million, so a long table is printed in parts, each with its legend."""
    if form is not Format.TABLE:
        print_rows(verdicts, VERDICT_COLUMNS, form)
        return
    places: dict[str, list[Verdict]] = {}
    for row in verdicts:
        rows = places.setdefault(place_of(row.machine, row.setting), [])
        if len(rows) >= ROWS_AT_ONCE and row.comparison != rows[-1].comparison:
            say(*_table(rows), "")
            rows.clear()
        rows.append(row)
    if places:
        say(*[line for rows in places.values() for line in ("", *_table(rows))][1:])
    else:
        tell("No samples yet. `patchwatt run` or `compare` takes some under KVM, or with --mode emulated.")


def _table(rows: list[Verdict]) -> Iterator[str]:
    marks = {note: f"[{number}]" for number, note in enumerate(dict.fromkeys(filter(None, map(_note, rows))), 1)}
    lines = [_HEADINGS, *_lines(rows, marks), "", *(f"{mark} {note}" for note, mark in marks.items()), *_legend(rows)]
    widths = [max(map(len, column)) for column in zip(*(x for x in lines if isinstance(x, tuple)), strict=True)]
    gap = " " * (2 if sum(widths) + 2 * len(widths) - 2 <= _WIDTH else 1)
    sides = ("<" if heading in _TO_THE_LEFT else ">" for heading in _HEADINGS)
    pattern = gap.join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    yield ", ".join(filter(None, ("Verdicts", place_of(rows[0].machine, rows[0].setting))))
    for line in lines:
        if isinstance(line, tuple):
            yield pattern.format(*line).rstrip()
        else:
            yield from textwrap.wrap(line, _WIDTH, subsequent_indent="    ") if len(line) > _WIDTH else [line]


def _lines(rows: list[Verdict], marks: dict[str, str]) -> Iterator[tuple[str, ...] | str]:
    """The cells of a row, or text across the table."""
    for last, row in zip([None, *rows], rows, strict=False):
        if not last or row.comparison != last.comparison:
            yield one_line(row.comparison) + " (a control)" * row.control
        elif row.benchmark == last.benchmark and row.setting != last.setting:
            yield f"  in another setting, {row.setting or 'unnamed'}:"
        yield _effect(row, marks.get(_note(row), ""))
        if row.other_layouts:
            yield f"    {row.confirmation or 'other layouts'}: {row.other_layouts}"
        if row.power_pct is not None:
            figures = estimate(row.power_pct, row.power_ci_low, row.power_ci_high)
            yield ("", "power", *figures, chance(row.power_q_value), row.power_verdict or "", *[""] * 5)


def _note(row: Verdict) -> str:
    corrected = f"Alone it would be {row.uncorrected_verdict}, but so many tests give that by chance. "
    return (corrected * (row.verdict != row.uncorrected_verdict) + (row.note or "")).strip()


def _legend(rows: list[Verdict]) -> Iterator[str]:
    for family, size in dict.fromkeys((row.family, row.family_size) for row in rows if row.family_size):
        yield f"q: Benjamini-Hochberg over {family} ({size} test{'s' * (size != 1)})."
    yield f"Negligible: inside ±{rows[-1].margin_pct:g} %. Figures are percent, per unit of work if given."
    has_floor = any(row.noise_floor_pct is not None for row in rows)
    yield f"floor: {'what controls show without any change' if has_floor else 'no control measured'}."
    if any(row.power_pct is not None for row in rows):
        yield "power: energy over time. Higher or lower means that energy does not follow runtime."
    yield "mean, SEM, MW p: the paper's analysis, over n runs a side. * is Mann-Whitney's p below 0.05."
    if not any(row.metric == "energy" for row in rows):
        yield "Energy: not measured."


def _effect(row: Verdict, mark: str) -> tuple[str, ...]:
    is_mismatch = row.overhead_pct is None and row.n_pre and row.n_post
    return (
        "  " + " ".join(one_line(row.benchmark).split()),
        row.metric,
        *estimate(row.overhead_pct, row.ci_low, row.ci_high),
        chance(row.q_value),
        f"{'not comparable' if is_mismatch else row.verdict} {mark}".rstrip(),
        percent(row.noise_floor_pct, sign=""),
        percent(row.mean_overhead_pct),
        "unknown" if row.mean_sem_pct is None else percent(row.mean_sem_pct, sign=""),
        chance(row.p_mannwhitney) + ("*" if row.mannwhitney_significant else " "),
        str(row.n_pre) if row.n_pre == row.n_post else f"{row.n_pre}+{row.n_post}",
    )


def estimate(overhead: float | None, low: float | None, high: float | None) -> tuple[str, str]:
    interval = "unknown" if low is None else f"{percent(low)}..{percent(high)}"
    return ABSENT if overhead is None else f"{percent(overhead)}%", interval
