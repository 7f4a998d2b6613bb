"""A git history of real Linux: a release, one commit for each CVE fix in real-fixes.tsv, and the whole update."""

import csv
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from patchwatt.demo.source import NEW, OLD, File, Releases, files_of, obtain_releases
from patchwatt.errors import InfraError, UsageError
from patchwatt.files import atomically
from patchwatt.kernel.isolated_git import DATE, EMAIL, NAME, Git, environment
from patchwatt.kernel.repository import release_in
from patchwatt.locks import file_lock
from patchwatt.processes import child
from patchwatt.progress import Progress, silent

BASE = "base"
UPDATE = "update"
BRANCH = "refs/heads/main"
ROUGH_FILE_COUNT = 78_700


@dataclass(frozen=True)
class Demo:
    repository: Path
    base: str
    fixes_csv: Path
    fixes: dict[str, str]
    """The commit of each CVE, oldest first."""
    origin: str
    """Where the source came from, as the end of a sentence."""


@dataclass(frozen=True)
class RealFix:
    """The hunks of the difference between the two releases that fall in these functions."""

    cve: str
    file: str
    functions: str
    subject: str


def real_fixes() -> list[RealFix]:
    table = Path(__file__).with_name("real-fixes.tsv").read_text()
    return [RealFix(**row) for row in csv.DictReader(table.splitlines(), delimiter="\t")]


def demo_repository(home: Path, source_folder: Path | None = None, progress: Progress = silent) -> Demo:
    """Made once for each home. After an interruption, finished downloads are used again."""
    folder = home.absolute() / "demo"
    made, downloads = folder / "history", folder / "downloads"
    try:
        with file_lock(folder / "lock", on_wait=lambda: progress("waiting for another demo to prepare the source")):
            if not made.exists():
                for abandoned in folder.glob(".partial-*"):
                    shutil.rmtree(abandoned)
                releases = obtain_releases(downloads, source_folder, progress)
                with atomically(made) as draft:
                    _make_history(releases, draft, progress)
            shutil.rmtree(downloads, ignore_errors=True)
    except OSError as error:
        raise InfraError(f"Could not prepare the demo's source in {folder}: {error}") from error
    fixes = {row["cve"]: row["commit"] for row in csv.DictReader((made / "fixes.csv").read_text().splitlines())}
    return Demo(made / "linux.git", BASE, made / "fixes.csv", fixes, (made / "origin.txt").read_text())


def _make_history(releases: Releases, draft: Path, progress: Progress) -> None:
    fixes = real_fixes()
    needed = sorted({"Makefile", *(fix.file for fix in fixes)})
    git_dir, scratch = draft / "linux.git", draft / "scratch"
    scratch.mkdir(parents=True)
    Git(draft)("init", "--bare", "--template=", "--initial-branch=main", git_dir)
    for source, release, ref, parent in (
        (releases.old, OLD, BRANCH, None),
        (releases.new, NEW, f"refs/tags/{UPDATE}", BRANCH),
    ):
        with closing(files_of(source)) as files:
            _import_release(git_dir, release, ref, parent, _saving(files, needed, scratch / release), progress)
        _check_release(source, scratch / release, release, needed)

    git = Git.bare(git_dir, GIT_INDEX_FILE=scratch / "index")
    git("tag", BASE, BRANCH)
    git("read-tree", BRANCH)
    with (draft / "fixes.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["cve", "commit", "title"])
        for done, fix in enumerate(fixes):
            progress("committing the fixes", done, len(fixes))
            git("apply", "--cached", "--whitespace=nowarn", stdin=_patch_for(fix, scratch))
            commit = git("commit-tree", "-p", BRANCH, "-m", fix.subject, git("write-tree"))
            git(
                "update-ref",
                "--stdin",
                stdin=f"update {BRANCH} {commit}\ncreate refs/tags/{fix.cve} {commit}\n".encode(),
            )
            table.writerow([fix.cve, commit, fix.subject])
    (draft / "origin.txt").write_text(releases.origin)
    shutil.rmtree(scratch)


def _saving(files: Iterable[File], paths: list[str], folder: Path) -> Iterator[File]:
    for file in files:
        if file.path in paths:
            (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.path).write_bytes(file.content)
        yield file


def _import_release(
    git_dir: Path, release: str, ref: str, parent: str | None, files: Iterable[File], progress: Progress
) -> None:
    # Neighbouring files make poor deltas, and more compression would double the time.
    command: list[str | Path] = ["git", "--git-dir", git_dir, "-c", "pack.compression=1", "fast-import"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 2**18}
    subject = f"Linux {release}\n"
    with child([*command, "--quiet", "--depth=0"], env=environment(), **pipes) as git:
        assert git.stdin and git.stderr
        # A broken pipe means that git has failed, and says why below.
        with suppress(BrokenPipeError), _closed_quietly(git.stdin):
            header = f"commit {ref}\ncommitter {NAME} <{EMAIL}> {DATE}\ndata {len(subject)}\n{subject}"
            git.stdin.write((header + (f"from {parent}^0\ndeleteall\n" if parent else "")).encode())
            for done, file in enumerate(files):
                if done % 500 == 0:
                    progress(f"importing Linux {release}", done, max(done, ROUGH_FILE_COUNT))
                path = re.sub(rb'["\\\n]', lambda special: b"\\%03o" % special[0][0], os.fsencode(file.path))
                git.stdin.write(b'M %o inline "%s"\ndata %d\n' % (file.mode, path, len(file.content)))
                git.stdin.write(file.content)
        complaint = git.stderr.read()
        if git.wait():
            raise InfraError(f"git fast-import failed: {complaint.decode(errors='replace').strip()[:2000]}")


@contextmanager
def _closed_quietly(pipe: IO[bytes]) -> Iterator[None]:
    """Flushing into a closed pipe must not hide the error, or the Ctrl-C, that ended the block."""
    try:
        yield
    finally:
        with suppress(BrokenPipeError):
            pipe.close()


def _check_release(release: Path, folder: Path, expected: str, needed: list[str]) -> None:
    if missing := [path for path in needed if not (folder / path).is_file()]:
        raise UsageError(f"{release} is not the whole of Linux {expected}: it lacks {missing[0]}. Download it again.")
    if (found := release_in((folder / "Makefile").read_bytes())) != expected:
        raise UsageError(f"{release} should be Linux {expected}, but its Makefile says {found}. Download it again.")


def _patch_for(fix: RealFix, scratch: Path) -> bytes:
    command: list[str | Path] = ["diff", "-up", scratch / OLD / fix.file, scratch / NEW / fix.file]
    with child(command, stdout=subprocess.PIPE) as diff:
        hunks = re.split(rb"(?m)^(?=@@ )", diff.communicate()[0])[1:]
    functions = fix.functions.encode().split(b",")
    hunks = [hunk for hunk in hunks if any(function in hunk.partition(b"\n")[0] for function in functions)]
    if not hunks:
        raise UsageError(
            f"The fix of {fix.cve} is missing: the two releases do not differ in {fix.functions} of {fix.file}. "
            f"Use unchanged copies of Linux {OLD} and {NEW}."
        )
    return f"--- a/{fix.file}\n+++ b/{fix.file}\n".encode() + b"".join(hunks)
