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
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from filelock import FileLock, Timeout

from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image
from modeling_reg.core.limits import MAX_SENTENCE_CHARACTERS
from modeling_reg.core.outputs import atomic_file, beside
from modeling_reg.labelling.options import REASONS, StudyOptions
from modeling_reg.labelling.review.decisions import Decision, Decisions, Entry
from modeling_reg.labelling.review.export import Exporter
from modeling_reg.labelling.review.pictures import FoundPicture
from modeling_reg.labelling.review.study import Answer, Study
from modeling_reg.labelling.rows import GeneratedRow, is_same_box, plain_words

logger = logging.getLogger(__name__)

PER_PAGE = 10  # pictures
SHOWN_SIDE = 1280


LOOPBACK = "127.0.0.1"
PAGE = Path(__file__).parent / "page"
_ADDRESS = re.compile(r"http://[\d.]+:(\d{1,5})/([\w-]+)/")


def _least_sure(row: GeneratedRow) -> float:
    """A box without an expression is in no export, so it can do no harm and comes last."""
    least = min((sureness for _, sureness in row.rated_expressions), default=math.inf)
    return least * (row.detector_score or 1)


class Conflict(InputError):
    """The page that asks has not seen the latest decision, which is `entry`."""

    def __init__(self, entry: Entry) -> None:
        now = "reopened" if entry.state == "open" else entry.state
        super().__init__(
            f"Not saved: another tab has {now} this as “{entry.text}”. Decide again to change that."
        )
        self.entry = entry


class Review:
    """A review in progress, apart from any page: what to show, and what a decision changes."""

    def __init__(self, decisions: Decisions, exporter: Exporter | None) -> None:
        self.rows, self.exporter, self.decisions = decisions.rows, exporter, decisions
        together: dict[
            tuple[str, str], list[GeneratedRow]
        ] = {}  # also where the user has sorted the file
        for row in self.rows:
            together.setdefault((row.split, row.picture_key), []).append(row)
        groups = (sorted(group, key=_least_sure) for group in together.values())
        self.pictures = sorted(groups, key=lambda group: _least_sure(group[0]))
        if not self.pictures:
            raise InputError(
                f"{self.rows.path} has no rows. Give a file that refexp generate wrote."
            )
        if not any(decisions.pictures.has(decisions.pinned(group[0])) for group in self.pictures):
            self._found(0)
        decisions.save()
        self._exported = ""  # the version of the decisions; an earlier session's is not known

    @property
    def is_exported(self) -> bool:
        self.decisions.refresh()
        return self._exported == self.decisions.version

    def _found(self, index: int) -> FoundPicture:
        return self.decisions.pictures.find(self.decisions.pinned(self.pictures[index][0]))

    def _states(self, row: GeneratedRow) -> list[str]:
        return [entry.state for entry in self.decisions.entries(row) if entry.text]

    def status(self) -> dict[str, Any]:
        rows = (row for group in self.pictures for row in group)
        counts = Counter(state for row in rows for state in self._states(row))
        return {
            "name": self.rows.path.name,
            "output": self.exporter and str(self.exporter.output),
            "counts": {state: counts[state] for state in ("open", "kept", "dropped")},
        }

    def page(self, number: int | None) -> dict[str, Any]:
        """Counted from 1. Without a number, the first on which something is open."""
        self.decisions.refresh()
        pages = math.ceil(len(self.pictures) / PER_PAGE)
        if number is None:
            is_open = (any("open" in self._states(row) for row in rows) for rows in self.pictures)
            number = next((n for n, has_open in enumerate(is_open) if has_open), 0) // PER_PAGE + 1
        number = min(max(number, 1), pages)
        shown = range(len(self.pictures))[(number - 1) * PER_PAGE : number * PER_PAGE]
        pictures = [self._picture(index) for index in shown]
        return {"page": number, "pages": pages, "pictures": pictures, "status": self.status()}

    def _picture(self, index: int) -> dict[str, Any]:
        first, size, fault = self.pictures[index][0], None, None
        try:
            size = self._found(index).size
        except InputError as error:
            fault = str(error)
        boxes = [
            {
                "bbox": row.bbox,
                "category": row.category,
                "detected": row.detector_score,
                "reason": REASONS.get(row.reason or "", row.reason),
                "entries": [entry._asdict() for entry in self.decisions.entries(row)],
            }
            for row in self.pictures[index]
        ]
        return {"index": index, "name": first.image, "size": size, "fault": fault, "boxes": boxes}

    def image(self, index: int) -> str:
        return self._found(index).path

    def decide(
        self, index: int, box: int, place: int, decision: Decision, displayed: Decision | None
    ) -> dict[str, Any]:
        """`seen` is how the expression stood on the page that decides."""
        row, text = self.pictures[index][box], " ".join(decision.text.split())
        if len(text) > MAX_SENTENCE_CHARACTERS:
            raise InputError(f"Give at most {MAX_SENTENCE_CHARACTERS:,} characters.")
        if decision.state == "kept" and not plain_words(text):
            raise InputError("Write an expression, or drop it.")
        with self.decisions.changing():
            entry = self.decisions.entries(row)[place]
            standing = Decision(state=entry.state, text=entry.text)
            decision = Decision(state=decision.state, text=text or entry.written)
            if displayed and standing not in (displayed, decision):
                raise Conflict(entry)
            if decision.state == "kept":
                self._refuse_repeat(index, box, place, text)
            self.decisions.decide(row, entry.written, decision)
        return {"entry": self.decisions.entries(row)[place]._asdict(), "status": self.status()}

    def _refuse_repeat(self, index: int, box: int, place: int, text: str) -> None:
        decided = self.pictures[index][box]
        for number, row in enumerate(self.pictures[index]):
            for other, entry in enumerate(self.decisions.entries(row)):
                is_same = entry.state != "dropped" and plain_words(entry.text) == plain_words(text)
                if is_same and not (other == place and is_same_box(row.bbox, decided.bbox)):
                    raise InputError(f"Box {number + 1} has these words too. Change or drop one.")

    def export(self) -> str:
        assert self.exporter
        message = self.exporter.write(self.decisions)
        self._exported = self.decisions.version
        return message


class _Request(Decision):
    seen: Decision | None = None


def _picture_response(source: Any) -> Response:
    image = open_image(source)
    image.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
    image.info = {}  # Pillow would pass on a comment, which may be a caption
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return Response(file.getvalue(), media_type="image/jpeg")


def _review_routes(review: Review) -> APIRouter:
    routes, turn = APIRouter(), threading.Lock()

    @routes.get("/page")
    def page(number: int | None = None) -> dict[str, Any]:
        with turn:
            return review.page(number)

    @routes.get("/pictures/{index}")
    def picture(index: int) -> Response:
        return _picture_response(review.image(index))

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
    for file in PAGE.glob(f"{page}.*"):
        routes.get("/" if file.suffix == ".html" else f"/{file.name}")(_sender(file))

    def refusal(_: Request, error: Exception) -> JSONResponse:
        message = "There is no such box." if isinstance(error, IndexError) else str(error)
        if isinstance(error, Conflict):
            return JSONResponse({"error": message, "entry": error.entry._asdict()}, 409)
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


def serve(decisions: Decisions, exporter: Exporter | None, port: int, browser: bool) -> None:
    """Until Ctrl+C. The export is then brought up to date."""
    review = Review(decisions, exporter)
    with _listen(port) as listening:
        logger.info(f"Each decision is saved at once, in {review.decisions.path}.")
        _run(review, listening, secrets.token_urlsafe(12), browser)
    if exporter and not review.is_exported:
        logger.info(review.export())


def serve_study(
    paths: Sequence[Path], spec: DataSpec, options: StudyOptions, port: int, browser: bool
) -> None:
    """Until Ctrl+C. The address is kept beside the clicks, so that links outlast a restart."""
    clicks, kept = options.clicks.resolve(), beside(options.clicks, ".address")
    earlier = kept.exists() and _ADDRESS.fullmatch(kept.read_text("ascii", "replace").strip())
    if earlier is None:
        raise InputError(f"{kept} does not hold a study's address. Move it away.")
    secret = earlier[2] if earlier else secrets.token_urlsafe(12)
    try:
        lock = FileLock(clicks.with_name(f".{clicks.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another server writes to {options.clicks}. Stop it, or choose another --clicks."
        ) from None
    with lock, _listen(port or (int(earlier[1]) if earlier else 0)) as listening:
        study = Study(paths, spec, options)
        with atomic_file(kept) as scratch:
            scratch.write_text(_url(listening, secret) + "\n", "ascii")
        logger.info(f"Each click is saved at once, in {options.clicks}.")
        _run(study, listening, secret, browser)
