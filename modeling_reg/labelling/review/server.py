"""The review's page, or the blind review's, served to this machine alone."""

import contextlib
import io
import logging
import math
import re
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from filelock import FileLock, Timeout
from pydantic import BaseModel, NonNegativeInt

from dataset_scripts.spec import DataSpec
from modeling_reg.core.cache import cache_folder, digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image
from modeling_reg.core.outputs import atomic_file, beside
from modeling_reg.labelling.options import StudyOptions
from modeling_reg.labelling.review.boxes import Conflict, Judgement, Review, Search
from modeling_reg.labelling.review.decisions import Decisions
from modeling_reg.labelling.review.export import Exporter
from modeling_reg.labelling.review.study import Answer, Study

logger = logging.getLogger(__name__)

SHOWN_SIDE = 1280
LOOPBACK = "127.0.0.1"
PAGE = Path(__file__).parent / "page"
_ADDRESS = re.compile(r"http://[\d.]+:(\d{1,5})/([\w-]+)/")


class _Change(BaseModel):
    new: Judgement
    seen: Judgement


class _Export(BaseModel):
    reviewed_only: bool


def _picture_response(source: Any, part: tuple[int, int, int, int] | None = None) -> Response:
    image = open_image(source)
    image = image.crop(part) if part else image
    image.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
    image.info = {}  # Pillow would pass on a comment, which may be a caption
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return Response(file.getvalue(), media_type="image/jpeg")


def _review_routes(review: Review) -> APIRouter:
    routes, turn = APIRouter(), threading.Lock()

    @routes.post("/search")
    def search(asked: Search) -> dict[str, Any]:
        with turn:
            return review.search(asked)

    @routes.get("/pictures/{index}")
    def picture(index: NonNegativeInt) -> dict[str, Any]:
        with turn:
            return review.picture(index)

    @routes.get("/images/{index}")
    def image(index: NonNegativeInt) -> Response:
        return _picture_response(review.found(index).path)

    @routes.get("/images/{index}/{box}")
    def surroundings(index: NonNegativeInt, box: NonNegativeInt) -> Response:
        """A square around the box, of twice its longer side, from the photograph's own pixels."""
        x, y, w, h = review.pictures[index][box].bbox
        left, top, side = round(x + w / 2 - max(w, h)), round(y + h / 2 - max(w, h)), 2 * max(w, h)
        part = left, top, left + math.ceil(side), top + math.ceil(side)
        return _picture_response(review.found(index).path, part)

    @routes.post("/decisions/{index}/{box}")
    def decide(index: NonNegativeInt, box: NonNegativeInt, change: _Change) -> dict[str, Any]:
        with turn:
            return review.decide(index, box, change.new, change.seen)

    if review.exporter:

        @routes.post("/export")
        def export(choice: _Export) -> dict[str, Any]:
            with turn:
                return {"message": review.export(choice.reviewed_only), "status": review.status()}

    return routes


def _study_routes(study: Study) -> APIRouter:
    routes, turn = APIRouter(), threading.Lock()

    def concealing(work: Callable[[], Any], kind: type[Exception], message: str) -> Any:
        """The cause names a file, so it is for the console alone."""
        try:
            return work()
        except kind as error:
            logger.warning(str(error))
            raise InputError(f"{message} Please tell whoever runs this study.") from None

    @routes.post("/start")
    def start(participant: str) -> dict[str, Any]:
        with turn:
            return study.state(participant)

    @routes.get("/picture")
    def picture(participant: str, trial: str) -> Response:
        with turn:
            image = study.image(participant, trial)
        return concealing(lambda: _picture_response(image), Exception, "The picture is missing.")

    @routes.post("/answer")
    def answer(participant: str, given: Answer) -> dict[str, Any]:
        with turn:
            return concealing(lambda: study.answer(participant, given), OSError, "Not saved.")

    return routes


def build_app(work: Review | Study, secret: str) -> FastAPI:
    """All lies under a secret path, so that no other user or web site can read or decide.

    A study has none of the review's routes.
    """
    app = FastAPI(openapi_url=None)
    page, routes = (
        ("study", _study_routes(work))
        if isinstance(work, Study)
        else ("review", _review_routes(work))
    )
    for file in PAGE.glob(f"{page}*"):
        routes.get("/" if file.suffix == ".html" else f"/{file.name}")(_sender(file))

    def refusal(_: Request, error: Exception) -> JSONResponse:
        message = "There is no such box." if isinstance(error, IndexError) else str(error)
        if isinstance(error, Conflict):
            return JSONResponse({"error": message, "latest": error.latest.model_dump()}, 409)
        return JSONResponse({"error": message}, 400)

    for kind in (InputError, OSError, IndexError):
        app.add_exception_handler(kind, refusal)
    app.include_router(routes, prefix=f"/{secret}")
    return app


def _sender(file: Path) -> Any:
    return lambda: FileResponse(file, headers={"Content-Security-Policy": "default-src 'self'"})


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError):
        raise InputError(f"Cannot listen on port {port}. Choose another --port.") from None


def _url(listening: socket.socket, secret: str) -> str:
    return f"http://{LOOPBACK}:{listening.getsockname()[1]}/{secret}/"


def _run(work: Review | Study, listening: socket.socket, secret: str, browser: bool) -> None:
    logger.info(f"The review is at {_url(listening, secret)} (Ctrl+C stops it).")
    if browser:
        webbrowser.open(_url(listening, secret))
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(build_app(work, secret), log_level="error")).run([listening])


def _kept_address(file: Path) -> tuple[int, str]:
    """The port and secret of an earlier start, or else any port and a new secret."""
    if not file.exists():
        return 0, secrets.token_urlsafe(12)
    if not (earlier := _ADDRESS.fullmatch(file.read_text("ascii", "replace").strip())):
        raise InputError(f"{file} does not hold an address. Move it away.")
    return int(earlier[1]), earlier[2]


def _keep_address(file: Path, url: str) -> None:
    with atomic_file(file) as scratch:
        scratch.touch(0o600)
        scratch.write_text(f"{url}\n", "ascii")


def serve(decisions: Decisions, exporter: Exporter | None, port: int, browser: bool) -> None:
    """Until Ctrl+C. The export is then brought up to date.

    The same rows keep their address, so that an open tab outlasts a restart. Other rows get
    another, or that tab would decide on boxes that it does not show.
    """
    review = Review(decisions, exporter)
    rows = digest(str(decisions.path), decisions.rows.content.read_bytes())
    kept = cache_folder("reviews") / f"{rows}.address"
    earlier_port, secret = _kept_address(kept)
    try:
        listening = _listen(port or earlier_port)
        with contextlib.suppress(OSError):  # a review needs no cache
            _keep_address(kept, _url(listening, secret))
    except InputError:  # another server has that port, perhaps one of this review
        listening = _listen(port)
    with listening:
        logger.info(f"Each decision is saved at once, in {review.decisions.path}.")
        _run(review, listening, secret, browser)
    try:
        if exporter and not review.is_exported:
            logger.info(review.export())
    finally:
        decisions.save()


def serve_study(
    paths: Sequence[Path], spec: DataSpec, options: StudyOptions, port: int, browser: bool
) -> None:
    """Until Ctrl+C. The address is kept beside the clicks, so that links outlast a restart."""
    clicks, kept = options.clicks.resolve(), beside(options.clicks, ".address")
    earlier_port, secret = _kept_address(kept)
    try:
        lock = FileLock(clicks.with_name(f".{clicks.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another server writes to {options.clicks}. Stop it, or choose another --clicks."
        ) from None
    with lock, _listen(port or earlier_port) as listening:
        study = Study(paths, spec, options)
        _keep_address(kept, _url(listening, secret))
        logger.info(f"Each click is saved at once, in {options.clicks}.")
        _run(study, listening, secret, browser)
