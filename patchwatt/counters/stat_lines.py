"""One line of `perf stat`, in any of its three forms: for people, separated (-x) and JSON (-j)."""

import json
import re
import unicodedata
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NO_VALUE = r"<not (?:supported|counted)>"
# A time (-I), a CPU (-A), or a socket, die, core or node with its number of CPUs.
_PLACE = r"(?:\s*\d+\.\d{{9}}{0})?(?:CPU\d+{0}|[SN]\d+(?:-[DC]\d+)*{0}\d+{0})?"
_EVENT = r"[A-Za-z][\w.:=-]*(?:/[^/\s]*/\w*)?"
_NUMBER = r"\d+(?:[.,]\d+)?"
_GROUPING = "[,.'\u2019 ]"
# perf writes neither thousands marks nor exponents in the separated form, but a spreadsheet that saved it may have.
_THOUSANDS = rf"[1-9]\d{{0,2}}(?:{_GROUPING}\d{{3}})+"
_EXPONENT = r"(?:[eE][-+]?\d{1,2})?"
_RESAVED = rf"(?:{_THOUSANDS}(?:[.,]\d+)?|{_NUMBER}{_EXPONENT})"
_SEPARATED = [
    re.compile(
        rf"(?P<place>{_PLACE.format(mark)})(?P<value>{_NO_VALUE}|{value}){mark}(?P<unit>[A-Za-z]*){mark}"
        rf"(?P<event>{_EVENT})(?:(?:{mark}{_NUMBER}%)?{mark}{time}{mark}(?P<percent>{_NUMBER}{_EXPONENT}))?(?:{mark}.*)?"
    )
    for mark, value, time in ((r"[;\t|]", _RESAVED, _RESAVED), (",", _NUMBER + _EXPONENT, rf"\d+(?:\.\d+)?{_EXPONENT}"))
]
_FOR_PEOPLE = re.compile(
    rf"(?P<place>{_PLACE.format(' +')}) *(?P<value>{_NO_VALUE}|\d+(?:{_GROUPING}\d+)*) +(?:(?P<unit>msec|ns|Joules) +)?"
    rf"(?P<event>{_EVENT})(?: +#.*?)??(?: +\( *\+-[^)]*\))?(?: +\((?P<percent>{_NUMBER})%\))?"
)


@dataclass(frozen=True)
class Line:
    place: str
    """The interval or the CPU that it is about. Empty for the whole run."""
    event: str
    value: float | str
    """Or perf's words for none."""
    percent_running: float


def read_line(text: str) -> Line | None:
    """None for a line that holds no count."""
    # Terminals add colours, and editors add other kinds of spaces and digits.
    text = unicodedata.normalize("NFKC", _COLOUR.sub("", text)).strip()
    if text.startswith("{"):
        return _from_json(text)
    text = re.sub(r" *([,;|\t]) *", r"\1", text.replace('"', ""))
    for form in (*_SEPARATED, _FOR_PEOPLE):
        if found := form.fullmatch(text):
            percent = float((found["percent"] or "100").replace(",", "."))
            is_whole = form is _FOR_PEOPLE or re.fullmatch(_THOUSANDS, found["value"])
            has_decimals = not is_whole or found["unit"] in ("msec", "Joules")
            return Line(found["place"].strip(), found["event"], _value(found["value"], has_decimals), percent)
    return None


def _value(text: str, has_decimals: bool) -> float | str:
    """perf writes numbers in the user's locale, but gives decimals only to counts that have a unit."""
    if text.startswith("<"):
        return text.strip("<>")
    if "e" in text.lower():
        return f"a spreadsheet has rounded it to {text}"
    parts = re.split(_GROUPING, text)
    decimals = parts.pop() if has_decimals and len(parts) > 1 else "0"
    return float(f"{''.join(parts)}.{decimals}")


def _from_json(text: str) -> Line | None:
    try:
        row = json.loads(text)
        value = str(row["counter-value"])
        place = " ".join(str(row[key]) for key in ("interval", "cpu", "core", "die", "socket", "node") if key in row)
        if not re.fullmatch(rf"{_NO_VALUE}|{_NUMBER}", value):
            return None
        return Line(place, str(row["event"]), _value(value, True), float(row.get("pcnt-running", 100)))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
