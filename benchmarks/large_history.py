"""Shows that the time per fix does not grow with the length of the history.

usage: python benchmarks/large_history.py [COMMITS]
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from patchwatt.kernel.change import change_between
from patchwatt.kernel.fixes import isolate_fix
from patchwatt.kernel.isolated_git import Git
from patchwatt.kernel.repository import Repository

SMALL = 1000
FILES = 16
CYCLE = 2 * FILES
SAMPLES = 15


def commit_text(number: int) -> bytes:
    """Every commit changes one line. A file alternates between two contents, so distant commits apply cleanly."""
    content = b"int value = %d;\n" % (number // FILES % 2)
    header = b"commit refs/heads/main\ncommitter patchwatt <patchwatt@localhost> %d +0000\ndata 4\nFix\n"
    return header % (10**9 + number) + b"M 644 inline %d.c\ndata %d\n%s\n" % (number % FILES, len(content), content)


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def steps_on(folder: Path, commits: int) -> tuple[float, dict[str, Callable[[], object]]]:
    """The seconds that mirroring took, and the work to time."""
    source, home = folder / f"linux-{commits}.git", folder / "home"
    Git(folder)("init", "--bare", "--initial-branch=main", source)
    git = Git.bare(source)
    git("-c", "pack.compression=0", "fast-import", "--quiet", stdin=b"".join(map(commit_text, range(commits))))
    ids = git("rev-list", "--reverse", "main").split()
    mirroring = seconds_for(partial(Repository.open, home, source))
    repository = Repository.open(home, source)
    chance = random.Random(0)

    def fix(*distances: int) -> None:
        first = chance.randrange(FILES, commits - max(distances))
        pair = isolate_fix(repository, [ids[first + distance][:12] for distance in distances])
        assert len(change_between(repository, pair.pre, pair.post)) == len(distances)

    def fetch_one() -> None:
        # Dated like a real new commit. Git walks back to a fetched commit's date.
        today = Git.bare(source, GIT_COMMITTER_DATE=f"{int(time.time())} +0000")
        git("update-ref", "refs/heads/main", today("commit-tree", "-p", "main", "-m", "New", "main^{tree}"))
        repository.fetch()

    return mirroring, {
        "open the mirror": partial(Repository.open, home, source),
        "fix of one commit": partial(fix, 0),
        "fix of two commits, 5 apart": partial(fix, 0, 5),
        "fix of two commits, half the history apart": partial(fix, 0, commits // 2 // CYCLE * CYCLE + 1),
        "find 500 short ids": lambda: repository.find_commits(commit[:12] for commit in chance.sample(ids, 500)),
        "make and fetch one new commit": fetch_one,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commits", nargs="?", type=int, default=1_000_000)
    large = parser.parse_args().commits
    if large <= SMALL:
        parser.error(f"give more than {SMALL} commits")
    with tempfile.TemporaryDirectory(prefix="patchwatt-") as scratch:
        (small_mirroring, small_steps), (large_mirroring, large_steps) = (
            steps_on(Path(scratch), commits) for commits in (SMALL, large)
        )
        print(f"{f'ms, median of {SAMPLES}; commits:':44}{SMALL:>10,}{large:>12,}")
        print(f"{'make the mirror (once)':44}{small_mirroring * 1000:10.0f}{large_mirroring * 1000:12.0f}")
        for name in small_steps:
            # In turns, so that other load on the machine falls on both alike.
            turns = [(seconds_for(small_steps[name]), seconds_for(large_steps[name])) for _ in range(SAMPLES)]
            short, long = (statistics.median(side) * 1000 for side in zip(*turns, strict=True))
            print(f"{name:44}{short:10.0f}{long:12.0f}")


if __name__ == "__main__":
    main()
