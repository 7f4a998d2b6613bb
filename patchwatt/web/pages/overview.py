"""What is new, what costs most, and what is left to do."""

from patchwatt.database import costs, cve_list, cves, machines
from patchwatt.stages.context import Context
from patchwatt.web.pages import Facts, Query
from patchwatt.web.pages.funnel import funnel
from patchwatt.web.pages.work_left import work_left

ROWS = 6


def gather(context: Context, query: Query) -> Facts:
    db = context.db
    digest = cve_list.digest(db, ROWS)
    return {
        **digest,
        **work_left(db),
        "known": sum(count for outcome, count in digest["outcomes"].items() if outcome != cve_list.REJECTED),
        "funnel": funnel(digest["outcomes"], digest["cost_more"]),
        "others": costs.other_comparisons(db, ROWS),
        "energy_missing": costs.energy_missing(db),
        **costs.caveats(context.db),
        "feeds": cves.feeds(db),
        "machines": machines.listed(db),
    }
