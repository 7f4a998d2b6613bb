"""What a user gave for a config, a patch, a ready image or a gate. Files count only while they are unchanged."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from patchwatt.database.connection import Database
from patchwatt.hashing import hash_of
from patchwatt.text import storable


def remember(db: Database, key: str, values: Iterable[str | Path]) -> None:
    words = [storable(str(each.resolve() if isinstance(each, Path) else each)) for each in values]
    if fingerprint := _fingerprint(words):
        db.execute(
            """insert into given values (%s, %s, %s)
               on conflict (key) do update set words = excluded.words, fingerprint = excluded.fingerprint""",
            [key, words, fingerprint],
        )


def recall(db: Database, key: str) -> list[str]:
    row = db.execute("select words, fingerprint from given where key = %s", [key]).fetchone()
    return row["words"] if row and row["fingerprint"] == _fingerprint(row["words"]) else []


def _fingerprint(words: list[str]) -> str | None:
    """None if a file is gone, or is a pipe, which cannot be read twice."""
    places = [Path(word) for word in words if word.startswith("/")]
    with suppress(OSError):
        if all(place.is_file() or place.is_dir() for place in places):
            files = [file for place in places for file in (place, *sorted(place.rglob("*")))]
            return hash_of([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    return None
