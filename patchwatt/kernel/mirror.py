"""The bare copy of a repository under the home folder. It only ever gains objects."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.files import atomically, file_lock, hash_of
from patchwatt.base.progress import Progress, silent
from patchwatt.base.urls import without_secrets
from patchwatt.kernel.isolated_git import Git, Objects
from patchwatt.kernel.origin import Clone, Origin, Remote, transfer

MOST_PACKS = 50
KEPT = "refs/patchwatt"

_FOLLOWED = ("refs/heads", "refs/tags", "refs/remotes")
# Outranks a tree's own .gitattributes: a file is checked out, compared and merged as the bytes that were committed.
_ATTRIBUTES = "* -text -ident -filter -working-tree-encoding !diff !merge\n"


class Mirror:
    def __init__(self, home: Path, origin: Origin) -> None:
        self._origin = origin
        self.source = self.name = origin.source
        self._address = str(origin.common_dir) if isinstance(origin, Clone) else origin.source
        self._folder = _folder_for(home.absolute() / "mirrors", self._address)
        self.git_dir = self._folder / "mirror.git"
        self.git = Git.bare(self.git_dir)
        self._objects = Objects(self.git_dir)

    def make_once(self, progress: Progress) -> None:
        if self.git_dir.exists():
            return
        with self._alone(progress):
            if self.git_dir.exists():
                return
            for abandoned in self._folder.glob(".partial-*"):
                shutil.rmtree(abandoned)
            with atomically(self.git_dir) as draft:
                if isinstance(self._origin, Clone):
                    progress(f"mirroring {self._origin.source}")
                    _copy_clone(self._origin, draft)
                else:
                    clone = ["clone", "--bare", "--progress", "--template=", "--", self._address]
                    transfer(self._origin, [*clone, draft], progress)
                (draft / "info").mkdir(exist_ok=True)
                (draft / "info/attributes").write_text(_ATTRIBUTES)
                Git.bare(draft)("config", "gc.pruneExpire", "never")
                _index_history(draft, progress)

    def fetch(self, progress: Progress = silent) -> None:
        self._fetch(["--prune"], [f"+{space}/*:{space}/*" for space in _FOLLOWED], progress)

    def fetch_commits(self, commits: Sequence[str], progress: Progress = silent) -> None:
        self._fetch([], [f"+{commit}:{KEPT}/{commit}" for commit in commits], progress)

    def _keep(self, commit: str) -> None:
        ref = f"{KEPT}/{commit}"
        if self.git.attempt("show-ref", "--verify", "--quiet", ref).status:
            with self._alone(silent):
                (self.git_dir / f"{ref}.lock").unlink(missing_ok=True)
                self.git("update-ref", ref, commit)

    def _fetch(self, options: list[str], refspecs: list[str], progress: Progress) -> None:
        with self._alone(progress):
            # Whoever writes these holds the mirror's lock, so they were left by a git that was killed.
            for pattern in ("*.lock", "refs/**/*.lock", "objects/info/**/*.lock", "objects/pack/tmp_*"):
                for stale in self.git_dir.glob(pattern):
                    stale.unlink(missing_ok=True)
            # A clone that has been deepened since gives the mirror its new past too.
            depth = "--unshallow" if (self.git_dir / "shallow").exists() else "--update-shallow"
            fetch = ["fetch", "--progress", "--no-tags", "--no-write-fetch-head", depth, *options]
            command: list[str | Path] = ["--git-dir", self.git_dir, *fetch, "--", self._address, *refspecs]
            transfer(self._origin, command, progress)
            if len(list(self.git_dir.glob("objects/pack/*.pack"))) > MOST_PACKS:
                # Unlike gc, this merges the small packs only, and drops no object.
                self.git("repack", "-d", "-n", "--geometric=2", "--no-write-bitmap-index")
            _index_history(self.git_dir, progress)

    @contextmanager
    def _alone(self, progress: Progress) -> Iterator[None]:
        try:
            with file_lock(self._folder / "lock", on_wait=lambda: progress("waiting for another job's git fetch")):
                yield
        except OSError as error:
            raise InfraError(f"Could not write the mirror in {self._folder}: {error}") from error


def _folder_for(mirrors: Path, address: str) -> Path:
    words = re.findall(r"[\w-]+", address.removesuffix(".git"), re.ASCII) or ["root"]
    return mirrors / f"{words[-1][:40]}-{hash_of(address)[:16]}"


def forget_logins(home: Path) -> None:
    """Earlier releases made a mirror for each password, and left the password in it. They become one, without."""
    mirrors = home.absolute() / "mirrors"
    for config in mirrors.glob("*/mirror.git/config"):
        old = config.parent
        with suppress(FileNotFoundError):  # Another worker was faster.
            if (text := config.read_text(errors="replace")) == without_secrets(text):
                continue
            with file_lock(mirrors / "lock"):
                url = Git(mirrors).attempt("config", "--file", config, "remote.origin.url").text
                if (address := Remote(url).source) == url:
                    continue
                new = _folder_for(mirrors, address) / old.name
                with file_lock(new.with_name("lock")):
                    if new.exists() and new != old:
                        _link_objects(old, new)
                    else:
                        old.rename(new)
                        Git.bare(new)("config", "remote.origin.url", address)
                if old.parent != new.parent:
                    shutil.rmtree(old.parent)


def _index_history(git_dir: Path, progress: Progress) -> None:
    """With generation numbers, git can tell that one commit does not precede another without a walk."""
    progress("indexing the history")
    Git.bare(git_dir)("commit-graph", "write", "--reachable", "--split")


def _copy_clone(clone: Clone, draft: Path) -> None:
    """Like `git clone --local`, but it also links a shallow clone's objects and those borrowed from another clone."""
    if any(clone.common_dir.glob("objects/pack/*.promisor")):
        raise UsageError(
            f"{clone.source} is a partial clone, which lacks the files of older commits. "
            "Name its URL, or a clone made without --filter."
        )
    object_format = clone.git("rev-parse", "--show-object-format")
    Git(draft.parent)("init", "--bare", "--template=", f"--object-format={object_format}", draft)
    # Refs before objects: whatever they name is then sure to be copied.
    refs = clone.git.expect("for-each-ref", "--format=%(objectname) %(refname)", *_FOLLOWED).output
    _link_objects(clone.common_dir, draft)
    if (clone.common_dir / "shallow").exists():
        shutil.copyfile(clone.common_dir / "shallow", draft / "shallow")
    (draft / "packed-refs").write_bytes(refs)


def _link_objects(git_dir: Path, target: Path) -> None:
    for store in _object_stores(git_dir / "objects", set()):
        for pattern in ("[0-9a-f][0-9a-f]/[0-9a-f]*", "pack/pack-*.pack", "pack/pack-*.idx", "pack/loose-*"):
            for file in store.glob(pattern):
                _link_or_copy(file, target / "objects" / file.relative_to(store))


def _object_stores(store: Path, seen: set[Path]) -> Iterator[Path]:
    store = store.resolve()
    if store in seen:
        return
    seen.add(store)
    yield store
    if (alternates := store / "info/alternates").exists():
        for line in alternates.read_text().splitlines():
            if line and not line.startswith("#"):
                yield from _object_stores(store / line, seen)


def _link_or_copy(file: Path, target: Path) -> None:
    if target.exists():
        return
    target.parent.mkdir(exist_ok=True)
    try:
        os.link(file.resolve(), target)
    except OSError:
        shutil.copyfile(file, target)
