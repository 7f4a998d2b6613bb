import pytest

from patchwatt.kernel.built import Kernel
from patchwatt.plan import Plan, Prefilter
from patchwatt.stages.submit import start
from patchwatt.store import kernels
from patchwatt.store.comparisons import Comparison

HASH = "a" * 64


@pytest.fixture
def job_id(db):
    """The queued measure job of a ready image against itself. Every id of it is HASH."""
    kernels.save(db, Kernel(id=HASH, image=HASH), None)
    start(db, Comparison(HASH, "control", pre_kernel=HASH, post_kernel=HASH), Plan(("cpu",), Prefilter.NONE, 100, 5))
    return db.execute("select id from jobs").fetchone()["id"]
