"""Addresses of pages. They are relative, so that they hold under any prefix."""

from dataclasses import dataclass
from urllib.parse import quote, urlencode

PREFIX = "patchwatt"


def address(page: str, /, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")}, quote_via=quote)
    return f"{page}?{query}" if query else page


def in_airflow(base_url: str, page: str, /, **parameters: object) -> str:
    """The page inside Airflow's frame, for a link from outside."""
    root = "/".join(base_url.rstrip("/").split("/")[3:])
    return "/".join(filter(None, (base_url.rstrip("/"), "plugin", PREFIX, root, PREFIX, address(page, **parameters))))


@dataclass
class Links:
    """As served. A report has its own."""

    may_operate: bool = False
    is_report = False

    def to(self, page: str, /, **parameters: object) -> str | None:
        """None if there is no such page to go to."""
        return address(page, **parameters)
