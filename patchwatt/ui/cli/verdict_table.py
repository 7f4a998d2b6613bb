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
_PAPER = "mean, SEM, MW p: the paper's analysis, over n runs a side. * is Mann-Whitney's p below 0.05."

Line = tuple[str, ...] | str
"""The cells of a row, or text across the table."""


def print_verdicts(verdicts: Iterable[Verdict], form: Format) -> None:
    """There may be a million, so a long table is printed in parts, each with its legend."""
    if form is not Format.TABLE:
        print_rows(verdicts, VERDICT_COLUMNS, form)
        return
    tables: dict[str, _Table] = {}
    for row in verdicts:
        place = place_of(row.machine, row.setting)
        if place in tables and tables[place].is_full_before(row):
            say(*tables.pop(place).lines(), "")
        (tables.get(place) or tables.setdefault(place, _Table(place, row))).add(row)
    if tables:
        say(*[line for table in tables.values() for line in ("", *table.lines())][1:])
    else:
        tell("No samples yet. `patchwatt run` or `compare` takes some.")


class _Table:
    def __init__(self, place: str, first: Verdict) -> None:
        self._place, self._last = place, first
        self._lines: list[Line] = []
        self._notes: dict[str, int] = {}
        self._families: dict[str, None] = {}
        self._has_energy = self._has_floor = self._has_power = False

    def is_full_before(self, row: Verdict) -> bool:
        return len(self._lines) >= ROWS_AT_ONCE and row.comparison != self._last.comparison

    def add(self, row: Verdict) -> None:
        if not self._lines or row.comparison != self._last.comparison:
            self._lines.append(one_line(row.comparison) + " (a control)" * row.control)
        elif row.benchmark == self._last.benchmark and row.setting != self._last.setting:
            self._lines.append(f"  in another setting, {row.setting or 'unnamed'}:")
        self._last = row
        self._lines.append(_effect(row, self._mark(row)))
        if row.other_layouts:
            self._lines.append(f"    {row.confirmation or 'other layouts'}: {row.other_layouts}")
        if row.power_pct is not None:
            self._lines.append(_power(row))
            self._has_power = True
        if size := row.family_size:
            self._families[f"{row.family} ({size} test{'s' * (size != 1)})"] = None
        self._has_energy |= row.metric == "energy"
        self._has_floor |= row.noise_floor_pct is not None

    def lines(self) -> Iterator[str]:
        rows = [_HEADINGS, *(line for line in self._lines if isinstance(line, tuple))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        gap = " " * (2 if sum(widths) + 2 * len(widths) - 2 <= _WIDTH else 1)
        sides = ("<" if heading in _TO_THE_LEFT else ">" for heading in _HEADINGS)
        pattern = gap.join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        yield f"Verdicts, {self._place}" if self._place else "Verdicts"
        yield pattern.format(*_HEADINGS)
        for line in self._lines:
            yield from _wrapped(line) if isinstance(line, str) else [pattern.format(*line).rstrip()]
        yield ""
        for text in self._legend():
            yield from _wrapped(text)

    def _mark(self, row: Verdict) -> str:
        note = row.note or ""
        if row.verdict != row.uncorrected_verdict:
            note = f"Alone it would be {row.uncorrected_verdict}, but so many tests give that by chance. {note}"
        return f" [{self._notes.setdefault(note.strip(), len(self._notes) + 1)}]" if note else ""

    def _legend(self) -> Iterator[str]:
        yield from (f"[{number}] {note}" for note, number in self._notes.items())
        yield from (f"q: Benjamini-Hochberg over {family}." for family in self._families)
        yield f"Negligible: inside ±{self._last.margin_pct:g} %. Figures are percent, per unit of work if given."
        yield f"floor: {'what controls show without any change' if self._has_floor else 'no control measured'}."
        if self._has_power:
            yield "power: energy over time. Higher or lower means that energy does not follow runtime."
        yield _PAPER
        if not self._has_energy:
            yield "Energy: not measured."


def _effect(row: Verdict, mark: str) -> tuple[str, ...]:
    is_mismatch = row.overhead_pct is None and row.n_pre and row.n_post
    return (
        "  " + " ".join(one_line(row.benchmark).split()),
        row.metric,
        *_estimate(row.overhead_pct, row.ci_low, row.ci_high, row.q_value),
        ("not comparable" if is_mismatch else row.verdict) + mark,
        percent(row.noise_floor_pct, sign=""),
        percent(row.mean_overhead_pct),
        "unknown" if row.mean_sem_pct is None else percent(row.mean_sem_pct, sign=""),
        chance(row.p_mannwhitney) + ("*" if row.mannwhitney_significant else " "),
        str(row.n_pre) if row.n_pre == row.n_post else f"{row.n_pre}+{row.n_post}",
    )


def _power(row: Verdict) -> tuple[str, ...]:
    figures = _estimate(row.power_pct, row.power_ci_low, row.power_ci_high, row.power_q_value)
    return ("", "power", *figures, row.power_verdict or "", *[""] * 5)


def _estimate(overhead: float | None, low: float | None, high: float | None, q: float | None) -> tuple[str, str, str]:
    interval = "unknown" if low is None else f"{percent(low)}..{percent(high)}"
    return ABSENT if overhead is None else f"{percent(overhead)}%", interval, chance(q)


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, subsequent_indent="    ") if len(text) > _WIDTH else [text]
