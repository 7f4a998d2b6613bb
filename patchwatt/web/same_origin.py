"""Keeps another site from making a logged-in browser act.

The login cookie's SameSite is not enough: every other port of a host, and every sibling domain, is the same site.
"""

from fastapi import HTTPException, Request


def refuse_other_sites(request: Request, base_url: str) -> None:
    if not _is_ours(request, base_url):
        raise HTTPException(403, "This request does not come from the dashboard. A script must send a Bearer token.")


def _is_ours(request: Request, base_url: str) -> bool:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and token.strip():
        return True  # no browser adds it by itself, and with it Airflow ignores the cookie
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers send that header only over HTTPS and to loopback. A proxy may have replaced the Host.
    own = (f"{request.url.scheme}://{request.url.netloc}", "/".join(base_url.split("/")[:3]))
    return request.headers.get("origin", "null") in filter(None, own)
