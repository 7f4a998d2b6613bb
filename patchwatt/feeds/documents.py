"""JSON as feeds and people write it, and values taken from it with their types checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from patchwatt.base.errors import UsageError
from patchwatt.base.text import storable
from patchwatt.base.versions import Version

OnProblem = Callable[[str], None]
Document = dict[str, Any]

MALFORMED = (UsageError, LookupError, TypeError, AttributeError, ValueError)
"""What reading a record raises when a part is missing or of the wrong type."""

MANY_VALUES = 100_000
LEAST_BYTES_PER_VALUE = 24
"""Objects and lists take 100 bytes or more of memory each. In real feeds there is one in 50 bytes or fewer."""


def check_density(data: bytes, name: str) -> None:
    values = data.count(b"{") + data.count(b"[") if len(data) > MANY_VALUES else 0
    if values > max(MANY_VALUES, len(data) / LEAST_BYTES_PER_VALUE):
        raise UsageError(f"{name} has {values:,} JSON objects and lists, which are too small to be CVE records.")


@contextmanager
def unless_malformed(what: str, report: OnProblem) -> Iterator[None]:
    """One bad record is named, and the rest are kept."""
    try:
        yield
    except MALFORMED as error:
        report(f"{what} is malformed and left out: {explain(error)}")


def explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}."
    return str(error) if isinstance(error, UsageError) else f"a value has the wrong form ({error})."


def text_of(document: Document, key: str) -> str:
    value = document.get(key)
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{key} is not text")
    return storable(value or "").strip()


def list_of(document: Document, key: str) -> list[Any]:
    value = document.get(key)
    if value is not None and not isinstance(value, list):
        raise TypeError(f"{key} is not a list")
    return value or []


def version_of(document: Document, key: str) -> Version | None:
    return Version.try_parse(text_of(document, key).replace("~", "-"))


def spelled(version: Version | None) -> str | None:
    return str(version) if version else None


def english(descriptions: list[Document]) -> str:
    preferred = [each for each in descriptions if text_of(each, "lang").startswith("en")] or descriptions
    return text_of(preferred[0], "value") if preferred else ""


def text_with_links(description: str, document: Document) -> str:
    return " ".join([description, *(text_of(reference, "url") for reference in list_of(document, "references"))])
