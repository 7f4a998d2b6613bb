"""Finding PostgreSQL's server programs, and running them on a data folder without root's rights."""

import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from patchwatt.errors import InfraError
from patchwatt.processes import output_of
from patchwatt.stack.logs import failure, open_new_log
from patchwatt.stack.marks import NO_MARK, marked


def find_programs(data: Path) -> Path:
    """The folder of the programs that made `data`, which no other major version can read; any for a new one."""
    version_file = data / "PG_VERSION"
    wanted = version_file.read_text().strip() if version_file.exists() else None
    for programs in _installations():
        if wanted is None or wanted == _major_version(programs):
            return programs
    if wanted is None:
        raise InfraError("The PostgreSQL server is not installed. Run scripts/setup, which installs what is missing.")
    raise InfraError(f"{data} was made by PostgreSQL {wanted}, which is not installed. Install postgresql-{wanted}.")


def make_data_folder(data: Path) -> None:
    data.mkdir(mode=0o700)
    if os.geteuid() == 0:
        account = _unprivileged_account()
        os.chown(data, account.pw_uid, account.pw_gid)


def run_on(data: Path, program: Path, arguments: Sequence[str], log: Path, stdin_text: str = "") -> None:
    """Run a server program as the owner of `data`, with none of our environment."""
    if os.geteuid() == 0 and data.stat().st_uid == 0:
        _give_away(data)
    owner = data.stat()
    is_other_user = os.geteuid() == 0
    with ExitStack() as opened:
        # Named by its descriptor, the folder is in reach even when its parents are closed to its owner, as /root is.
        descriptor = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
        opened.callback(os.close, descriptor)
        # Unlike a pipe, a memory file can be opened again as /dev/stdin by another user.
        stdin = opened.enter_context(os.fdopen(os.memfd_create("stdin"), "w+"))
        stdin.write(stdin_text)
        stdin.seek(0)
        status = subprocess.call(
            marked(NO_MARK, [str(program), *arguments]),  # A task may start the server, but does not own it.
            env={"PGDATA": f"/proc/self/fd/{descriptor}", "PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"},
            cwd="/",
            pass_fds=[descriptor],
            stdin=stdin,
            stdout=opened.enter_context(open_new_log(log)),
            stderr=subprocess.STDOUT,
            start_new_session=True,
            user=owner.st_uid if is_other_user else None,
            group=owner.st_gid if is_other_user else None,
            extra_groups=[] if is_other_user else None,
        )
    if status:
        raise failure(f"PostgreSQL's {program.name} failed", log)


def _installations() -> Iterator[Path]:
    if on_path := shutil.which("initdb"):
        yield Path(on_path).resolve().parent
    packaged = [initdb.parent for initdb in Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin/initdb")]
    yield from sorted(packaged, reverse=True)


def _major_version(programs: Path) -> str:
    return str(re.findall(r"\d+", output_of([programs / "pg_ctl", "--version"]))[0])


def _unprivileged_account() -> pwd.struct_passwd:
    with suppress(KeyError):
        return pwd.getpwnam("postgres")
    return pwd.getpwnam("nobody")


def _give_away(data: Path) -> None:
    # A home that root copied or restored belongs to root throughout.
    account = _unprivileged_account()
    for path in [*data.rglob("*"), data]:
        os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
