"""OSV records. The kernel's mix the fixes of all branches in one range, in the CNA's order."""

import re
from dataclasses import replace

from patchwatt.feeds.commits import commit_id, distinct
from patchwatt.feeds.formats import cna, links
from patchwatt.feeds.formats.documents import Document, list_of, text_of, version_of
from patchwatt.feeds.record import CVE_PATTERN, Record, cve_id

_KERNEL_REPOSITORY = re.compile(r"(?:git\.kernel\.org/.*|github\.com)/(torvalds|stable)/linux(?:-stable)?(?:\.git)?/?$")


def label_of(document: Document) -> str | None:
    is_osv = "id" in document and any(key in document for key in ("modified", "schema_version", "affected"))
    return str(document["id"] or "a record") if is_osv else None


def read(document: Document) -> Record | None:
    """None if it is not about the kernel, or has no CVE id, as the older GSD and UVI records."""
    names = [text_of(document, "id"), *list_of(document, "aliases")]
    cve = next((cve_id(name) for name in names if CVE_PATTERN.fullmatch(name)), None)
    if cve is None:
        return None
    details = text_of(document, "details")
    is_withdrawn = bool(document.get("withdrawn"))
    record = Record(
        cve=cve,
        # Withdrawing an advisory that only cites a CVE says nothing of the CVE.
        state="rejected" if is_withdrawn and names[0].upper() == cve else "published",
        is_state_stated=is_withdrawn and names[0].upper() == cve,
        title=text_of(document, "summary"),
        description=details,
        format="osv",
    )
    if is_withdrawn and record.state != "rejected":
        return None
    record = links.with_links(record, links.text_with_links(details, document))
    commits: dict[str, list[str]] = {"torvalds": [], "stable": []}
    releases, is_kernel = [], False
    for affected in list_of(document, "affected"):
        is_package = (affected.get("package") or {}).get("ecosystem") == "Linux"
        is_kernel |= is_package
        for span in list_of(affected, "ranges"):
            events = list_of(span, "events")
            if span.get("type") == "GIT" and (repository := _KERNEL_REPOSITORY.search(text_of(span, "repo"))):
                is_kernel = True
                commits[repository[1]] += filter(None, (commit_id(text_of(event, "fixed")) for event in events))
            elif is_package:
                releases += [release for event in events if (release := version_of(event, "fixed"))]
    if commits["torvalds"]:
        return replace(record, fixes=distinct(commits["torvalds"], record.linked_commits))
    if (document.get("database_specific") or {}).get("cna_assigner") == "Linux" or cna.title_in(details):
        mainline = max((release for release in releases if not release.branch), default=None)
        return cna.with_ordered_fixes(
            replace(record, fixes=()), dict.fromkeys(commits["stable"], ""), releases, mainline
        )
    record = replace(record, linked_commits=distinct((*record.linked_commits, *commits["stable"])))
    return links.if_about_kernel(record, is_listed=is_kernel)
