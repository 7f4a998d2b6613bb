"""Every worker has a mirror of its own. This gets a comparison's commits into each that needs them."""

from patchwatt.database import comparisons
from patchwatt.errors import InfraError
from patchwatt.kernel.fixes import isolate_fix
from patchwatt.kernel.repository import Repository
from patchwatt.stages.context import Context


def share_commit(context: Context, repository: Repository, commit: str) -> None:
    """One that was made here, from a patch or a fix of several commits, and that no fetch would bring."""
    if repository.has_made(commit):
        context.artifacts.store.put_bytes(_name_of(commit), repository.export_commit(commit))


def repository_with(context: Context, source: str, *commits: str) -> Repository:
    """Give a parent before its child."""
    repository = context.repository(source)
    for commit in commits:
        _obtain(context, repository, commit)
    return repository


def _obtain(context: Context, repository: Repository, commit: str) -> None:
    def is_here() -> bool:
        return bool(repository.find_commits([commit]))

    if is_here():
        return
    exported = context.artifacts.store.get_bytes(_name_of(commit))
    if exported and repository.import_commit(commit, exported, lambda parent: _obtain(context, repository, parent)):
        return
    repository.fetch(context.progress)
    # The same fix gives the same commit on every machine.
    if not is_here() and (fix := comparisons.fix_leading_to(context.db, repository.source, commit)):
        share_commit(context, repository, isolate_fix(repository, fix).post)
    if not is_here():
        try:
            repository.fetch_commits([commit], context.progress)  # Its branch may have been rewritten since.
        except InfraError as error:
            raise InfraError(
                f"No branch of {repository.name} has the commit {commit}, nor has the store. {error}"
            ) from None


def _name_of(commit: str) -> str:
    return f"commits/{commit}"
