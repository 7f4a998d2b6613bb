"""Saved replies of the NVD CVE API 2.0, and the bare `cve` objects in them."""

from dataclasses import replace

from patchwatt.feeds.formats import cna, links
from patchwatt.feeds.formats.documents import Document, english, list_of, text_of
from patchwatt.feeds.record import Record, cve_id


def label_of(document: Document) -> str | None:
    entry = _entry(document)
    is_nvd = entry is not document or "sourceIdentifier" in entry or "vulnStatus" in entry
    return str(entry.get("id") or "a record") if is_nvd else None


def next_page(reply: Document) -> dict[str, str]:
    start, total = reply.get("startIndex", 0), reply.get("totalResults")
    if isinstance(start, int) and isinstance(total, int) and (end := start + len(reply["vulnerabilities"])) < total:
        return {"startIndex": str(end)}
    return {}


def read(document: Document) -> Record | None:
    """None if it is not about the kernel."""
    entry = _entry(document)
    description = english(list_of(entry, "descriptions"))
    record = Record(
        cve=cve_id(entry["id"]),
        state="rejected" if text_of(entry, "vulnStatus").lower() == "rejected" else "published",
        title=cna.title_in(description),
        description=description,
        format="nvd",
    )
    record = links.with_links(record, links.text_with_links(description, entry))
    if entry.get("sourceIdentifier") in cna.ORGANISATIONS:
        affected = [product for source in list_of(entry, "affected") for product in list_of(source, "affectedData")]
        # A mainline link in this CNA's description, which is a commit message, is not the fix.
        return cna.with_ranges(replace(record, fixes=()), affected)
    return links.if_about_kernel(record, is_listed=_lists_kernel(entry))


def _entry(document: Document) -> Document:
    return document["cve"] if isinstance(document.get("cve"), dict) else document


def _lists_kernel(entry: Document) -> bool:
    """As vulnerable itself, not as the platform of another product."""
    return any(
        match.get("vulnerable") is True and text_of(match, "criteria").startswith("cpe:2.3:o:linux:linux_kernel:")
        for configuration in list_of(entry, "configurations")
        for node in list_of(configuration, "nodes")
        for match in list_of(node, "cpeMatch")
    )
