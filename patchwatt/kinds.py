"""The kinds of job, in the order in which a fix passes through them."""

from enum import StrEnum


class Kind(StrEnum):
    INGEST = "ingest"
    SCREEN = "screen"
    BUILD = "build"
    COUNT = "count"
    MEASURE = "measure"
    ANALYZE = "analyze"

    @property
    def asset(self) -> str:
        """The Airflow asset whose events wake the DAG that runs such jobs."""
        return f"patchwatt://jobs/{self}"
