"""The artifacts that the database names. A backup asks this of databases that have not been migrated yet, too."""

from patchwatt.database.connection import Database

_ALL = "select unnest(artifacts) from kernels union select artifact from derived union select log from jobs"
_LASTING = "select unnest(artifacts) from kernels where toolchain is null union select log from jobs"
_OF_CONTROLS = "select unnest(artifacts) from kernels where id in (select control_kernel from machines)"


def artifacts(db: Database) -> set[str]:
    return _digests(db, _ALL)


def irreplaceable(db: Database) -> set[str]:
    """Ready images and logs. Also each machine's control kernel, without which its drift is judged afresh."""
    has_machines = db.execute("select where to_regclass('machines') is not null").rowcount
    return _digests(db, f"{_LASTING} union {_OF_CONTROLS}" if has_machines else _LASTING)


def _digests(db: Database, query: str) -> set[str]:
    return {digest for row in db.execute(query) for digest in row.values() if digest}
