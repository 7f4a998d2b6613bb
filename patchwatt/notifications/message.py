"""What a notification says. One message names all the fixes that are due, so a backfill sends no flood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from patchwatt.analysis.results import is_emulated
from patchwatt.formats import one_line
from patchwatt.hashing import hash_of

MOST_LINES = 20
_PARAGRAPH = '<b>{}</b><br>{} <a href="{}">Evidence</a>'
Fix = Mapping[str, Any]
"""With id, cves, title, url and results, the costliest first."""


@dataclass(frozen=True)
class Message:
    fixes: Sequence[Fix]
    threshold_pct: float

    @property
    def id(self) -> str:
        """The same when it is sent again, so that a receiver can tell."""
        return hash_of(sorted(fix["id"] for fix in self.fixes))[:32]

    @property
    def subject(self) -> str:
        which = (
            f"The fix of {self.fixes[0]['cves'][0]} costs" if len(self.fixes) == 1 else f"{len(self.fixes)} fixes cost"
        )
        machines = [result["machine"] or "" for fix in self.fixes for result in fix["results"]]
        emulated = [is_emulated(machine) for machine in machines]
        where = "" if not any(emulated) else " in emulation" if all(emulated) else ", partly in emulation"
        return f"patchwatt: {which} more than {self.threshold_pct:g} %{where}"

    def payload(self) -> dict[str, Any]:
        """Chat services show `text` and read markup in it, so it has nothing that a feed or a commit wrote."""
        lines = [f"{escape(_finding(fix), quote=False)} {fix['url']}" for fix in self.fixes[:MOST_LINES]]
        text = "\n".join([self.subject, *lines, *self._rest()])
        return {"id": self.id, "text": text, "threshold_pct": self.threshold_pct, "fixes": list(self.fixes)}

    def html(self) -> str:
        paragraphs = [
            _PARAGRAPH.format(*map(escape, (one_line(fix["title"] or ""), _finding(fix), fix["url"])))
            for fix in self.fixes[:MOST_LINES]
        ]
        return "\n".join(f"<p>{paragraph}</p>" for paragraph in [*paragraphs, *self._rest()])

    def _rest(self) -> list[str]:
        more = len(self.fixes) - MOST_LINES
        return [f"The dashboard lists these and {more} more."] * (more > 0)


def _finding(fix: Fix) -> str:
    result = fix["results"][0]
    metric = "time" if result["metric"] == "runtime" else "energy"
    figures = "{overhead_pct:+.1f} % (99 % interval {ci_low:+.1f} to {ci_high:+.1f})".format_map(result)
    checked = "confirmed" if result["confirmation"] else "not checked"
    return one_line(
        f"{', '.join(fix['cves'])}: {metric} of {result['benchmark']} {figures}, {result['machine']}, "
        f"{checked} under other code layouts."
    )
