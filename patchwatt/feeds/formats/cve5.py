"""CVE JSON 5, the format of the CVE List."""

from dataclasses import replace

from patchwatt.feeds.commits import commit_id, kernel_links
from patchwatt.feeds.formats import cna, links
from patchwatt.feeds.formats.documents import Document, english, list_of, spelled, text_of, version_of
from patchwatt.feeds.record import Record, cve_id

_KERNEL_PRODUCTS = ("linux kernel", "linux_kernel", "linux-kernel")


def label_of(document: Document) -> str | None:
    """The name of the record, if the document is of this format."""
    if "cveMetadata" not in document and document.get("dataType") != "CVE_RECORD":
        return None
    metadata = document.get("cveMetadata")
    return str((isinstance(metadata, dict) and (metadata.get("cveId") or metadata.get("cveID"))) or "a record")


def read(document: Document) -> Record | None:
    """None if it is not about the kernel."""
    metadata = document["cveMetadata"]
    state = text_of(metadata, "state").upper()
    if state == "RESERVED":
        return None
    container = (
        (document.get("containers") or {}).get("cna") or {} if state == "REJECTED" else document["containers"]["cna"]
    )
    record = Record(
        cve=cve_id(text_of(metadata, "cveID") or metadata["cveId"]),
        state="rejected" if state == "REJECTED" else "published",
        title=text_of(container, "title"),
        description=english(list_of(container, "descriptions") or list_of(container, "rejectedReasons")),
        format="cve5",
    )
    affected, text = list_of(container, "affected"), links.text_with_links(record.description, container)
    if metadata.get("assignerOrgId") in cna.ORGANISATIONS or metadata.get("assignerShortName") == "Linux":
        return cna.with_ranges(replace(record, linked_commits=kernel_links(text)), affected)
    return _from_other_cna(replace(record, format="cve5-other"), affected, text)


def _from_other_cna(record: Record, affected: list[Document], text: str) -> Record | None:
    kernels = [product for product in affected if _is_kernel(product)]
    ranges = [
        entry
        for product in affected
        for entry in list_of(product, "versions")
        if entry.get("lessThan") or entry.get("lessThanOrEqual")
    ]
    starts = (commit_id(text_of(entry, "version")) for entry in ranges if entry.get("status") == "affected")
    record = links.with_links(record, text, bad_commits=tuple(filter(None, starts)))
    ends = [
        version_of(entry, "lessThan")
        for product in kernels
        for entry in list_of(product, "versions")
        if entry.get("status") == "affected"
    ]
    # Of several ends, some only say where a stable branch stops.
    fixed_in = ends[0] if len(ends) == 1 and ends[0] and not ends[0].branch else None
    record = replace(record, fixed_in=spelled(fixed_in), files=cna.files_in(kernels))
    return links.if_about_kernel(record, is_listed=bool(kernels))


def _is_kernel(product: Document) -> bool:
    name, vendor = text_of(product, "product").lower(), text_of(product, "vendor").lower()
    return name in _KERNEL_PRODUCTS or (name in ("linux", "kernel") and "linux" in vendor)
