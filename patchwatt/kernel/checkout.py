"""A private folder that holds exactly one commit. Unchanged files keep their times, so make stays incremental."""

from pathlib import Path

from patchwatt.errors import UsageError
from patchwatt.kernel.isolated_git import Git
from patchwatt.locks import file_lock


def check_out(git_dir: Path, commit: str, folder: Path) -> None:
    folder = folder.resolve()
    if (folder / ".git").exists():
        raise UsageError(f"{folder} is somebody's work tree and would be overwritten. Name a folder of its own.")
    index = folder.with_name(f"{folder.name}.index")
    git = Git(folder, {"GIT_DIR": git_dir, "GIT_WORK_TREE": folder, "GIT_INDEX_FILE": index})
    with file_lock(folder.with_name(f"{folder.name}.checkout-lock")):
        folder.mkdir(exist_ok=True)
        index.with_name(f"{index.name}.lock").unlink(missing_ok=True)
        # A refresh notes which files still have the right content, whatever happened to their times.
        refresh = ("update-index", "-q", "--ignore-missing", "--refresh")
        if not index.exists() or git.attempt(*refresh).status > 1:
            index.unlink(missing_ok=True)
            git("read-tree", "--end-of-options", commit)
            git.expect(*refresh, statuses=(0, 1))
        git("read-tree", "--reset", "-u", "--end-of-options", commit)
        # A checkout that was killed leaves files that no index knows.
        git("clean", "-ffdxq")
