"""The dashboard as one file: each page is a section, and a link between pages is a link to its anchor."""

import base64
import gzip
import io
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain

from markupsafe import Markup

from patchwatt.base.comparison import Outcome
from patchwatt.base.formats import write_csv
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import listing
from patchwatt.pipeline.database.connection import Row
from patchwatt.pipeline.database.listing import NOT_ASKED_FOR
from patchwatt.pipeline.results.beside_paper import beside_paper
from patchwatt.ui.web import render
from patchwatt.ui.web.links import Links, address
from patchwatt.ui.web.pages import Facts, Query, cves

PAPER = "paper"
"""A page of the report alone: it is computed from the samples, which takes seconds."""
PLAIN_BYTES = 3_000_000
"""So much stays plain HTML, for grep and for viewers that run no script. Other pages are packed, to a tenth."""
_BYTES_IN_A_PACK = 1_000_000


@dataclass
class _Anchors(Links):
    """Notes each page that is linked to, so that it is written too."""

    is_report = True
    cves: dict[str, bool] = field(default_factory=dict)
    """Whether each has a page of its own."""
    waiting: deque[tuple[str, dict[str, str]]] = field(default_factory=deque)
    seen: set[str] = field(default_factory=set)

    def to(self, page: str, /, **parameters: object) -> str | None:
        query = {name: str(value) for name, value in parameters.items() if value not in (None, "")}
        if page == "show" and not self.cves.get(query["name"], True):
            return None
        anchor = address(page, **query)
        if page != "cves" and anchor not in self.seen:
            self.seen.add(anchor)
            self.waiting.append((page, query))
        return f"#{anchor}"


def report(context: Context, most_cves: int) -> str:
    """All CVEs are listed. Of those that were asked for, the `most_cves` costliest have a page of their own."""
    listing.prepare(context.db)
    listing.catch_up(context.db)
    rows = list(cves.all_rows(context, {}, (*listing.COLUMNS, "files", "versions")))
    asked = [row["cve"] for row in rows if row["outcome"] != NOT_ASKED_FOR]
    links = _Anchors(cves={row["cve"]: False for row in rows} | dict.fromkeys(asked[:most_cves], True))
    tabs = dict(render.TABS)
    for tab in tabs:
        links.to(tab)
    pages = [("cves", _list(context, rows, links))]
    if (beside := beside_paper(context)).has_results:
        tabs[PAPER] = "Beside the paper"
        pages.append((PAPER, render.fragment(PAPER, vars(beside), links)))
    linked = _linked(context, links)
    sections, packs = _packed(chain([next(linked)], pages, linked))
    facts = {"sections": sections, "packs": packs, "left_out": max(0, len(asked) - most_cves)}
    content = render.fragment("report", facts, links, written_at=datetime.now(UTC))
    return render.document(content, "Report", links, TABS=tabs)


def _linked(context: Context, links: _Anchors) -> Iterator[tuple[str, Markup]]:
    while links.waiting:
        page, query = links.waiting.popleft()
        context.progress("writing pages", len(links.seen) - len(links.waiting), len(links.seen))
        facts = render.PAGES[page](context, query)
        if page == "show":
            facts["closeups"] = _worth_a_closeup(facts)
        # The rest of the page is the same for each benchmark, so the script takes that from the comparison's own.
        template = "show_closeup" if "benchmark" in query else page
        yield address(page, **query), render.fragment(template, facts, links, done=None)


def _packed(pages: Iterable[tuple[str, Markup]]) -> tuple[list[Markup], list[tuple[str, str]]]:
    """The plain sections, and each pack's anchors and content."""
    plain, packs, waiting, room = [], [], dict[str, Markup](), PLAIN_BYTES

    def pack() -> None:
        packs.append((" ".join(waiting), base64.b64encode(gzip.compress("".join(waiting.values()).encode())).decode()))
        waiting.clear()

    for anchor, page in pages:
        section = Markup('<section class="page" id="{}">{}</section>\n').format(anchor, page)
        if len(section) <= room:
            plain.append(section)
            room -= len(section)
        else:
            waiting[anchor] = section
            if sum(map(len, waiting.values())) > _BYTES_IN_A_PACK:
                pack()
    if waiting:
        pack()
    return plain, packs


def _worth_a_closeup(facts: Facts) -> list[str]:
    """Each is a page more, so of many benchmarks only those that differ are offered."""
    differing = {row.benchmark for row in facts["verdicts"] if row.is_effect}
    is_short = len(facts["closeups"]) <= 3 and facts["outcome"] == Outcome.MEASURED
    return [
        name for name, benchmark in facts["closeups"].items() if is_short or (facts["cve"] and benchmark in differing)
    ]


def _list(context: Context, rows: list[Row], links: Links) -> Markup:
    """With the rows that each choice selects and each order, so that the script need not know the rules."""
    facts = cves.cves_page(context, {})
    places = {row["cve"]: place for place, row in enumerate(rows)}
    present = {row["outcome"] for row in rows}
    choices = facts["choices"]
    offered = {
        "outcome": choices["steps"] + [name for name in choices["outcomes"] if name in present],
        **{name: choices[f"{name}s"] for name in ("benchmark", "machine", "week")},
        "sort": cves.SORTS,
    }

    def selected(query: Query) -> list[int]:
        return [places[row["cve"]] for row in cves.all_rows(context, query, ("cve",)) if row["cve"] in places]

    write_csv(rows, listing.COLUMNS, table := io.StringIO())
    table.seek(0)
    data = {
        "index": {name: {value: selected({name: value}) for value in values} for name, values in offered.items()},
        "heading": table.readline(),
        "rows": [
            {"files": row["files"], "versions": row["versions"], "csv": line}
            | {"text": f"{row['cve']} {row['title'] or ''}"}
            for row, line in zip(rows, table, strict=True)
        ],
        "perPage": cves.ROWS_PER_PAGE,
    }
    return render.fragment("cves", facts, links, all_cves=rows, data=data)
