"""Airflow's scheduler, made to outlive a change to a pool.

It skips a round when a pool's row is locked, but knows that error only by psycopg2's `pgcode`. With psycopg 3 it exits.
"""

import psycopg


def add_pgcode() -> None:
    psycopg.Error.pgcode = property(lambda error: error.sqlstate)  # type: ignore[attr-defined]


if __name__ == "__main__":
    from airflow.__main__ import main

    add_pgcode()
    main()  # type: ignore[no-untyped-call]
