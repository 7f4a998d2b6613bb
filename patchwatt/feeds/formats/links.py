"""Records of other CNAs, where a kernel commit is only a link."""

import re
from dataclasses import replace

from patchwatt.feeds.commits import is_same, kernel_links, mainline_links
from patchwatt.feeds.formats.documents import Document, list_of, text_of
from patchwatt.feeds.record import Record

# "Linux kernel mode layer" is how a vendor describes its own driver.
_NAMES_KERNEL = re.compile(r"\blinux kernel\b(?! mode)", re.I)


def text_with_links(description: str, document: Document) -> str:
    return " ".join([description, *(text_of(reference, "url") for reference in list_of(document, "references"))])


def with_links(record: Record, text: str, bad_commits: tuple[str, ...] = ()) -> Record:
    fixes = tuple(commit for commit in mainline_links(text) if not any(is_same(commit, bad) for bad in bad_commits))
    return replace(record, fixes=fixes, linked_commits=kernel_links(text))


def if_about_kernel(record: Record, *, is_listed: bool) -> Record | None:
    """A rejection is kept in any case, since it replaces all that the record said."""
    if is_listed or record.linked_commits or _NAMES_KERNEL.search(f"{record.title} {record.description}"):
        return record
    return replace(record, is_about_kernel=False) if record.state == "rejected" else None
