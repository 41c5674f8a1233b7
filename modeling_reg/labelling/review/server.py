"""The review's page, served to this machine alone."""

import contextlib
import logging
import secrets
import socket
import threading
import webbrowser
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, Response

from modeling_reg.core.errors import InputError
from modeling_reg.labelling.review.decisions import Decision, Decisions
from modeling_reg.labelling.review.export import Exporter
from modeling_reg.labelling.review.session import Conflict, Review

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
PAGE = Path(__file__).parent / "page"
_FILES = {"": "review.html", "review.css": "review.css", "review.js": "review.js"}


class _Request(Decision):
    seen: Decision | None = None


def build_app(review: Review, secret: str) -> FastAPI:
    """All lies under a secret path, so that no other user or web site can read or decide."""
    app, routes, turn = FastAPI(openapi_url=None), APIRouter(prefix=f"/{secret}"), threading.Lock()

    @routes.get("/page")
    def page(number: int | None = None) -> dict[str, Any]:
        with turn:
            return review.page(number)

    @routes.get("/pictures/{index}")
    def picture(index: int) -> Response:
        return Response(review.jpeg(index), media_type="image/jpeg")

    @routes.post("/decisions/{index}/{box}/{place}")
    def decide(index: int, box: int, place: int, request: _Request) -> dict[str, Any]:
        if min(index, box, place) < 0:
            raise IndexError
        with turn:
            return review.decide(index, box, place, request, request.seen)

    if review.exporter:

        @routes.post("/export")
        def export() -> dict[str, Any]:
            with turn:
                return {"said": review.export(), "status": review.status()}

    for route, name in _FILES.items():
        routes.get(f"/{route}")(_sender(PAGE / name))

    def refusal(_: Request, error: Exception) -> JSONResponse:
        message = "There is no such box." if isinstance(error, IndexError) else str(error)
        if isinstance(error, Conflict):
            return JSONResponse({"error": message, "entry": error.entry._asdict()}, 409)
        return JSONResponse({"error": message}, 400)

    for kind in (InputError, OSError, IndexError):
        app.add_exception_handler(kind, refusal)
    app.include_router(routes)
    return app


def _sender(file: Path) -> Any:
    return lambda: FileResponse(file, headers={"Content-Security-Policy": "default-src 'self'"})


def serve(decisions: Decisions, exporter: Exporter | None, port: int, browser: bool) -> None:
    """Until Ctrl+C. The export is then brought up to date."""
    review, secret = Review(decisions, exporter), secrets.token_urlsafe(12)
    try:
        listening = socket.create_server((LOOPBACK, port))
    except OSError:
        raise InputError(f"Cannot listen on port {port}. Choose another --port.") from None
    with listening:
        url = f"http://{LOOPBACK}:{listening.getsockname()[1]}/{secret}/"
        logger.info(f"The review is at {url} (Ctrl+C stops it).")
        logger.info(f"Each decision is saved at once, in {review.decisions.path}.")
        if browser:
            webbrowser.open(url)
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(build_app(review, secret), log_level="error")).run(
                [listening]
            )
    if exporter and not review.is_exported:
        logger.info(review.export())
