"""The routes. Whoever hosts them says who may look and who may act."""

import io
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import psycopg
import pydantic_core
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse

from patchwatt.database import backlog, cve_list
from patchwatt.errors import PatchwattError, UsageError
from patchwatt.feeds.record import cve_id
from patchwatt.formats import write_csv
from patchwatt.kinds import Kind
from patchwatt.settings import load_settings
from patchwatt.stages.context import open_context
from patchwatt.text import storable, trimmed
from patchwatt.web import render
from patchwatt.web.actions import ACTIONS
from patchwatt.web.links import Links, address
from patchwatt.web.pages import Query, cves, show
from patchwatt.web.reading import Reader
from patchwatt.web.same_origin import refuse_other_sites

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": f"{render.policy()}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


@dataclass(frozen=True)
class Host:
    require_viewer: Callable[..., Any]
    """A FastAPI dependency that refuses everyone else."""
    is_operator: Callable[..., bool]
    """A dependency too, as are those that record an action."""
    record_action: Sequence[Callable[..., Any]]
    wake: Callable[[Collection[Kind]], None]
    base_url: str


def create_app(host: Host) -> FastAPI:
    # A mount or the OpenAPI routes would not be behind the login, so there are none.
    app = FastAPI(dependencies=[Depends(host.require_viewer)], openapi_url=None, redirect_slashes=False)
    for kind in (PatchwattError, psycopg.OperationalError):
        app.add_exception_handler(kind, _explain)

    app.state.reader = reader = Reader()

    def gather(name: str, query: Query) -> dict[str, Any]:
        if name not in render.PAGES:
            raise show.NotFound(f"There is no page {name[:60]!r}.")
        with reader.context() as context:
            return render.PAGES[name](context, query)

    def require_operator(request: Request, is_operator: Annotated[bool, Depends(host.is_operator)]) -> None:
        refuse_other_sites(request, host.base_url)
        if not is_operator:
            raise HTTPException(403, "Only an operator can queue or retry a CVE.")

    @app.get("/cves.csv")
    def download(request: Request) -> Response:
        with reader.context() as context:
            write_csv(cves.all_rows(context, _query(request)), cve_list.COLUMNS, text := io.StringIO())
        headers = _HEADERS | {"Content-Disposition": 'attachment; filename="cves.csv"'}
        return Response(text.getvalue(), media_type="text/csv", headers=headers)

    @app.get("/log.txt")
    def full_log(request: Request) -> Response:
        with reader.context() as context:
            return PlainTextResponse(show.log_text(show.evidence(context, _query(request))), headers=_HEADERS)

    @app.get("/{name}.json")
    def data(name: str, request: Request) -> Response:
        facts = pydantic_core.to_json(gather(name, _query(request)), inf_nan_mode="null")
        return Response(facts, media_type="application/json", headers=_HEADERS)

    @app.get("/{name:path}")
    def page(name: str, request: Request, is_operator: Annotated[bool, Depends(host.is_operator)]) -> Response:
        name, query = name or "overview", _query(request)
        return HTMLResponse(render.page(name, gather(name, query), query, Links(is_operator)), headers=_HEADERS)

    @app.post("/{action}", dependencies=[Depends(each) for each in (require_operator, *host.record_action)])
    def act(action: str, cve: str) -> Response:
        if action not in ACTIONS:
            raise show.NotFound(f"There is no action {action[:60]!r}.")
        with open_context(load_settings()) as context:
            ACTIONS[action](context, cve_id(cve))
            host.wake(backlog.unfinished(context.db, backlog.Scope(cves=[cve_id(cve)])))
        return RedirectResponse(address("show", name=cve_id(cve), done=action), 303)

    return app


def _query(request: Request) -> Query:
    return {name: trimmed(storable(value)) for name, value in request.query_params.items()}


def _explain(request: Request, error: Exception) -> Response:
    status = 404 if isinstance(error, show.NotFound) else 400 if isinstance(error, UsageError) else 503
    if status == 503:
        log.warning("The dashboard cannot answer: %s", error)
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": str(error)}, status, _HEADERS)
    content = render.fragment("error", {"status": status, "message": str(error)}, Links())
    return HTMLResponse(render.document(content, "Error", Links()), status, _HEADERS)
