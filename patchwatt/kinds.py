"""The kinds of job, in the order in which a fix passes through them."""

from enum import StrEnum


class Kind(StrEnum):
    INGEST = "ingest"
    SCREEN = "screen"
    BUILD = "build"
    COUNT = "count"
    MEASURE = "measure"
    RELAYOUT = "relayout"
    CONFIRM = "confirm"
    ANALYZE = "analyze"

    @property
    def measures(self) -> bool:
        return self in (Kind.MEASURE, Kind.CONFIRM)

    @property
    def asset(self) -> str:
        """The Airflow asset whose events wake the DAG that runs such jobs."""
        return f"patchwatt://jobs/{self}"
