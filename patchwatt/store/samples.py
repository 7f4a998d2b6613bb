"""Samples and their settings."""

from dataclasses import asdict
from datetime import datetime

from patchwatt.measure.sample import Sample, Setting
from patchwatt.sides import Side
from patchwatt.store.database import Database, Row, insert
from patchwatt.text import storable

FILE_COLUMNS = ("comparison", "benchmark", "side", "seconds", "joules", "boot", "block", "setting", "work")


def add_setting(db: Database, setting: Setting, why_emulated: str | None) -> str:
    why = why_emulated and storable(why_emulated)
    insert(db, "settings", asdict(setting) | {"id": setting.id, "label": setting.label, "why_emulated": why})
    return setting.id


def add(db: Database, comparison_id: str, sample: Sample) -> None:
    invalid = sample.invalid and storable(sample.invalid)
    insert(db, "samples", asdict(sample) | {"comparison_id": comparison_id, "invalid": invalid})


def taken(
    db: Database, comparison_id: str, setting_ids: list[str], since: datetime
) -> list[tuple[str, Side, int, str | None]]:
    """The valid runs, and the invalid ones `since` the job was last queued: a retry gets its tries anew."""
    rows = db.execute(
        """select benchmark, side, block, invalid from samples
           where comparison_id = %s and setting_id = any(%s) and (invalid is null or taken_at >= %s)
           order by taken_at""",
        [comparison_id, setting_ids, since],
    )
    return [(row["benchmark"], row["side"], row["block"], row["invalid"]) for row in rows]


def valid(db: Database, comparison_ids: list[str] | None = None) -> list[Row]:
    """The rows of a samples file, for some comparisons or for all."""
    return db.execute(
        f"""select {", ".join(FILE_COLUMNS)} from valid_samples
            where %(ids)s::text[] is null or comparison_id = any(%(ids)s) order by comparison, taken_at""",
        {"ids": comparison_ids},
    ).fetchall()


def settings_of(db: Database, comparison_id: str) -> list[Row]:
    return db.execute(
        """select t.*, min(s.energy_missing) as energy_missing, count(*) filter (where s.invalid is null) as valid_runs,
                  count(s.invalid) as invalid_runs, min(s.invalid) as why_invalid, min(s.benchmark) as benchmark
           from samples s join settings t on t.id = s.setting_id
           where s.comparison_id = %s group by t.id order by benchmark, t.label""",
        [comparison_id],
    ).fetchall()
