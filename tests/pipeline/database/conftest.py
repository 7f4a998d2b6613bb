import pytest

from patchwatt.base.comparison import Plan, Prefilter
from patchwatt.kernel.variant import Image, Kernel, Variant
from patchwatt.pipeline.database import kernels
from patchwatt.pipeline.database.comparisons import Comparison
from patchwatt.pipeline.requests.submit import start

HASH = "a" * 64


@pytest.fixture
def job_id(db):
    """The queued measure job of a ready image against itself. Every id of it is HASH."""
    kernels.save(db, Kernel(id=HASH, image=HASH), None)
    variant = Variant(Image(HASH))
    start(db, Comparison(HASH, "control", variant, variant), Plan(("cpu",), Prefilter.NONE, 100, 5))
    return db.execute("select id from jobs").fetchone()["id"]
