"""Which files of a folder, archive or repository are looked at. Their format is then told from their content."""

import re

# The feeds' own repositories keep drafts, test data and programs beside their records.
_SKIPPED = re.compile(
    r"(?:^|/)(?:\.[^/]|~\$|(?:__MACOSX|node_modules|tools|scripts|testdata|LICENSES)/"
    r"|cve/(?:reserved|returned|review|testing)/)"
)
_WANTED = re.compile(
    r"\.(?:json|jsonl|ndjson|sha1|dyad|csv|tsv|txt|xlsx|gz|tgz|xz|txz|bz2|tar|zip)$|(?:^|/)(?!CVE-)[^./]+$", re.I
)


def is_searched(path: str) -> bool:
    return not _SKIPPED.search(path)


def is_wanted(path: str) -> bool:
    return bool(_WANTED.search(path)) and is_searched(path)
