from dataclasses import replace
from uuid import uuid4

import psycopg
import pytest

from patchwatt.measure.records import Conditions, Sample
from patchwatt.pipeline.database import samples

HASH = "a" * 64


@pytest.fixture
def sample(db, job_id):
    setting_id = samples.add_setting(db, Conditions(machine="m", mode="emulated", host_kernel="6.1"), None)
    place = {"setting_id": setting_id, "benchmark": "cpu", "side": "pre", "kernel_id": HASH, "block": 1}
    return Sample(**place, boot=uuid4(), seconds=1.5, joules=None, energy_missing="no RAPL", work=160, invalid=None)


def test_a_sample_sent_twice_is_stored_once_and_an_invalid_one_does_not_count(db, sample):
    for each in (sample, sample, replace(sample, id=uuid4(), work=0, invalid="did no work")):
        samples.add(db, HASH, each)
    assert [
        (row["comparison"], row["seconds"], row["joules"]) for row in db.execute("select * from valid_samples")
    ] == [("control", 1.5, None)]


def test_bad_rows_are_kept_out(db, sample):
    for bad in (
        *({"seconds": value} for value in (None, 0.0, -1.0, float("nan"), float("inf"))),
        {"joules": 0.0, "energy_missing": None},
        {"energy_missing": None},
        {"joules": 3.0},
        {"side": "left"},
        {"work": None},
        {"setting_id": "b" * 64},
    ):
        with pytest.raises(psycopg.IntegrityError):
            samples.add(db, HASH, replace(sample, **bad))


def test_samples_are_append_only(db, sample):
    samples.add(db, HASH, sample)
    for change in ("update samples set seconds = 2", "delete from samples", "truncate samples"):
        with pytest.raises(psycopg.errors.RaiseException, match="append-only"):
            db.execute(change)
