"""What a feed says of one CVE, the ids of CVEs and commits in text and links, and checked values from its JSON.

Versions are spelled as `str(Version)`, commit ids in lower case.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from patchwatt.base.errors import UsageError
from patchwatt.base.text import storable, trimmed
from patchwatt.base.versions import Version

CveState = Literal["published", "rejected"]
FeedFormat = Literal["team", "kernel-vulns", "cve5", "linuxkernelcves", "cve5-other", "osv", "nvd"]
"""In order of precedence. "cve5" is the kernel CNA's own record, "cve5-other" that of any other CNA."""

CVE_PATTERN = re.compile(r"CVE[-_ \u2010-\u2015\u2212]?([0-9]{4})[-_ \u2010-\u2015\u2212]([0-9]{4,19})(?![0-9])", re.I)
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


@dataclass(frozen=True, slots=True)
class Backport:
    """The fix on one stable branch."""

    branch: str
    commits: tuple[str, ...]
    """Empty if they are among the record's `unplaced`."""
    fixed_in: str | None = None


@dataclass(frozen=True, slots=True)
class Period:
    """Mainline had the bug from one version up to, but not in, another. None is unknown, or not fixed."""

    introduced_in: str | None
    fixed_in: str | None


@dataclass(frozen=True, slots=True)
class Disagreement:
    """What a feed of lower precedence says instead."""

    fact: str
    feed: str
    value: str


@dataclass(frozen=True, slots=True)
class Record:
    cve: str
    state: CveState = "published"
    fixes: tuple[str, ...] = ()
    """Mainline commits."""
    fixed_in: str | None = None
    """The mainline version. The last one, if the bug was fixed twice."""
    title: str = ""
    description: str = ""
    files: tuple[str, ...] = ()
    backports: tuple[Backport, ...] = ()
    periods: tuple[Period, ...] = ()
    affected_branches: tuple[str, ...] = ()
    """Stable branches that are known to have had the bug, whatever mainline had when they forked."""
    tracks_backports: bool = False
    """Whether the feed would list a backport if there were one."""
    stable_only: bool = False
    """Mainline never had the bug."""
    vendor_specific: bool = False
    own_fix: tuple[str, ...] = ()
    """Commits that a team lists without a branch. They are used on whichever branch is followed."""
    unplaced: tuple[str, ...] = ()
    """Fixes whose branch the feed does not show. The kernel repository does."""
    linked_commits: tuple[str, ...] = ()
    """Commits that the feed links without showing their branch. They are never measured."""
    is_state_stated: bool = True
    """False where "published" only means that the feed does not say."""
    is_about_kernel: bool = True
    """False for a rejection that names no product. It counts only for a CVE that is known otherwise."""
    format: FeedFormat = "team"
    feed: str = ""
    sources: dict[str, str] = field(default_factory=dict)
    """After a merge, the feed of each fact."""
    disagreements: tuple[Disagreement, ...] = ()


def cve_id(text: str) -> str:
    match = CVE_PATTERN.fullmatch(trimmed(text))
    if not match:
        raise UsageError(f"{text[:60]!r} is not a CVE id. Write it like CVE-2024-26581.")
    return f"CVE-{match[1]}-{match[2]}"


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


OnProblem = Callable[[str], None]
Document = dict[str, Any]

MALFORMED = (UsageError, LookupError, TypeError, AttributeError, ValueError)
"""What reading a record raises when a part is missing or of the wrong type."""

MANY_VALUES = 100_000
LEAST_BYTES_PER_VALUE = 24
"""Objects and lists take 100 bytes or more of memory each. In real feeds there is one in 50 bytes or fewer."""


def check_density(data: bytes, name: str) -> None:
    values = data.count(b"{") + data.count(b"[") if len(data) > MANY_VALUES else 0
    if values > max(MANY_VALUES, len(data) / LEAST_BYTES_PER_VALUE):
        raise UsageError(f"{name} has {values:,} JSON objects and lists, which are too small to be CVE records.")


@contextmanager
def unless_malformed(what: str, report: OnProblem) -> Iterator[None]:
    """One bad record is named, and the rest are kept."""
    try:
        yield
    except MALFORMED as error:
        report(f"{what} is malformed and left out: {explain(error)}")


def explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}."
    return str(error) if isinstance(error, UsageError) else f"a value has the wrong form ({error})."


def text_of(document: Document, key: str) -> str:
    value = document.get(key)
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{key} is not text")
    return storable(value or "").strip()


def list_of(document: Document, key: str) -> list[Any]:
    value = document.get(key)
    if value is not None and not isinstance(value, list):
        raise TypeError(f"{key} is not a list")
    return value or []


def version_of(document: Document, key: str) -> Version | None:
    return Version.try_parse(text_of(document, key).replace("~", "-"))


def spelled(version: Version | None) -> str | None:
    return str(version) if version else None


def english(descriptions: list[Document]) -> str:
    preferred = [each for each in descriptions if text_of(each, "lang").startswith("en")] or descriptions
    return text_of(preferred[0], "value") if preferred else ""


def text_with_links(description: str, document: Document) -> str:
    return " ".join([description, *(text_of(reference, "url") for reference in list_of(document, "references"))])
