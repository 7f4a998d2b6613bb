"""The comparisons of a sweep: the boot options of both sides, for each design and option."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from patchwatt.base.errors import UsageError
from patchwatt.guest.mitigations.table import Mitigation, Option, table

CONTROL = "control"
ALL_ON = "all on"
DEFAULT_DESIGN = "paper"
EVERY_DESIGN = "all"


@dataclass(frozen=True)
class Cell:
    name: str
    design: str | None
    """None for one that runs only when it is named."""
    pre_options: str
    post_options: str
    left_out: Mitigation | None = None


def baseline(without: Iterable[str | None] = ()) -> str:
    """Single words, since `mitigations=off` would beat the option under test."""
    kept = table().mitigations.keys() - set(without)
    return _off_words(each for each in table().mitigations.values() if each.name in kept)


def every_cell() -> dict[str, Cell]:
    mitigations = table().mitigations.values()
    cells = [_single(each, option) for each in mitigations for option in each.options.values()]
    cells.append(Cell(ALL_ON, "herzog", baseline(), ""))
    cells += [_all_but(each) for each in mitigations if each.off]
    return {cell.name: cell for cell in cells}


def cells_for(designs: Sequence[str], options: Sequence[str]) -> list[Cell]:
    """The control comes first. With neither designs nor options, the rest is the paper's."""
    known = every_cell()
    chosen = {_known(name, [*table().designs, EVERY_DESIGN], "design") for name in designs}
    if EVERY_DESIGN in chosen:
        chosen = set(table().designs)
    named = {_known(name, list(known), "option") for name in options}
    if not chosen and not named:
        chosen = {DEFAULT_DESIGN}
    control = Cell(CONTROL, None, baseline(), baseline())
    cells = [control, *(cell for cell in known.values() if cell.design in chosen or cell.name in named)]
    # Leaving out any of the mitigations on one switch is the same comparison.
    return list({(cell.pre_options, cell.post_options): cell for cell in cells}.values())


def _single(mitigation: Mitigation, option: Option) -> Cell:
    words = [baseline([mitigation.name, option.needs]), *([option.name] if option.is_word else [])]
    return Cell(option.name, option.design, baseline([option.needs]), " ".join(words))


def _all_but(mitigation: Mitigation) -> Cell:
    design = "herzog" if mitigation.left_out_by_herzog else None
    words = _off_words(table().on_one_switch(mitigation))
    return Cell(f"all but {mitigation.name}", design, baseline(), words, left_out=mitigation)


def _off_words(mitigations: Iterable[Mitigation]) -> str:
    return " ".join(each.off for each in mitigations if each.off)


def _known(spelled: str, known: Sequence[str], what: str) -> str:
    def plain(text: str) -> str:
        return " ".join(text.lower().replace("-", " ").replace("_", " ").split())

    names = {plain(name): name for name in known}
    if name := names.get(plain(spelled)):
        return name
    close = [name for name in known if name.startswith(f"{spelled}=")]
    close = close or [names[each] for each in difflib.get_close_matches(plain(spelled), names, n=1)]
    hint = f"Did you mean {' or '.join(close)}?" if close else "`patchwatt sweep --help` lists them."
    raise UsageError(f"A sweep has no {what} {spelled!r}. {hint}")
