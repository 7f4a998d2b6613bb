"""Commit ids: in text, in links, and in their short and long forms."""

import re
from collections.abc import Iterable

_COMMIT = re.compile(r"[0-9a-f]{7,40}")
_ID = r"([0-9a-f]{7,40})(?![0-9a-z])"
_CGIT = r"\.git/(?:commit|patch|diff)[^\s?]*\?(?:\S*?[&;])?id=" + _ID
_MAINLINE_LINK = re.compile(
    rf"//git\.kernel\.org/(?:linus/|torvalds/c/){_ID}"
    rf"|//(?:www\.)?github\.com/torvalds/linux/commit/{_ID}"
    rf"|//git\.kernel\.org/\S*?/torvalds/linux(?:-2\.6)?(?:{_CGIT}|\.git(?:;|%3b)a=commit\w*(?:;|%3b)h={_ID})",
    re.I,
)
_OTHER_KERNEL_LINK = re.compile(
    rf"//git\.kernel\.org/stable/c/{_ID}|//kernel\.dance/#?{_ID}|//git\.kernel\.org/\S*?linux/kernel/git/\S*?{_CGIT}",
    re.I,
)
_ANY_LINK = re.compile(rf"(?:/commits?/|/c/|/linus/|/\+/|kernel\.dance/#?|[?&;]id=|;h=){_ID}", re.I)


def commit_id(text: str) -> str | None:
    """None for anything else, such as a dash, a subject or a row of zeros."""
    text = text.strip().lower()
    return text if _COMMIT.fullmatch(text) and text.strip("0") else None


def commit_in_link(url: str) -> str | None:
    """The commit that a link to any git host shows."""
    ids = _ANY_LINK.findall(url)
    return commit_id(ids[-1]) if ids else None


def mainline_links(text: str) -> tuple[str, ...]:
    return _linked(_MAINLINE_LINK, text)


def kernel_links(text: str) -> tuple[str, ...]:
    """Commits of any kernel tree: mainline, stable or a maintainer's."""
    return distinct((*mainline_links(text), *_linked(_OTHER_KERNEL_LINK, text)))


def is_same(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def distinct(commits: Iterable[str], known: Iterable[str] = ()) -> tuple[str, ...]:
    """Each commit once, in order, in the longest form that `commits` or `known` has."""
    commits = tuple(dict.fromkeys(commits))
    if all(len(commit) == 40 for commit in commits):
        return commits
    forms: dict[str, list[str]] = {}
    for form in (*commits, *known):
        forms.setdefault(form[:7], []).append(form)
    longest = (max((form for form in forms[commit[:7]] if form.startswith(commit)), key=len) for commit in commits)
    return tuple(dict.fromkeys(longest))


def _linked(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    # Link by link and cut short, so that a huge text costs linear time.
    matches = (pattern.search(link[:500]) for link in re.findall(r"//\S+", text))
    return distinct(next(filter(None, match.groups())).lower() for match in matches if match)
