"""The Gradio app: its page, its one queue, its API, and how it is served."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr

from dataset_scripts.distractors import SAME_OBJECT
from modeling_reg.attribution.methods import BOTH
from modeling_reg.core.errors import InputError
from modeling_reg.demo.controls import abilities, controls
from modeling_reg.demo.partitions import MAX_NAME, MAX_PARTITIONS
from modeling_reg.demo.photographs import (
    LIMITS,
    MAX_UPLOAD_MEGABYTES,
    UPLOAD_MINUTES,
    Photographs,
    example_thumbnails,
)
from modeling_reg.demo.reproduce import Launch
from modeling_reg.demo.service import MAX_BOXES, MAX_CHARACTERS, PageRequest, Service
from modeling_reg.inference.describer import Describer
from modeling_reg.listeners.base import Listener
from modeling_reg.speakers.base import Speaker

if TYPE_CHECKING:
    from modeling_reg.labelling.detect.detector import Detector

PAGE = Path(__file__).parent / "page"
TITLE = "Which object is that?"
SCRIPTS = ("widget", "server", "work", "picker", "sources", "controls", "readout", "main")
QUEUE_LENGTH = 100
SWEEP_SECONDS = 60

# Whatever opens a photograph takes its turn in one line, so memory does not grow with visitors.
IN_LINE: dict[str, Any] = {"concurrency_id": "photographs", "concurrency_limit": 1}
FOR_THE_PAGE = IN_LINE | {"api_visibility": "private"}
HAND_OVER = """(letter) => {
  window.dispatchEvent(new CustomEvent("answered", { detail: { ...letter, name: "%s" } }));
}"""


def build_demo(
    speaker: Speaker,
    *others: Speaker,
    splits: Mapping[str, Any] | None = None,
    style: str | None = None,
    detector: "Detector | None" = None,
    listener: Listener | None = None,
    started: Launch | None = None,
) -> gr.Blocks:
    """`splits` are a dataset's, to step through. Serve the result with `launch`."""
    speakers, photographs = [speaker, *others], Photographs(splits)
    describers = [Describer(speaker) for speaker in speakers]
    service = Service(describers, photographs, started or Launch(), listener, detector)
    setup = controls() | {
        "speakers": [
            abilities(s) | {"name": n} for s, n in zip(speakers, service.names, strict=True)
        ],
        "style": speaker.info.style_for(style),
        "examples": example_thumbnails(),
        "first_key": photographs.first_key,
        "count": photographs.count,
        "detects": detector is not None,
        "limits": {
            "boxes": MAX_BOXES,
            "overlap": SAME_OBJECT,
            "characters": MAX_CHARACTERS,
            "partitions": MAX_PARTITIONS,
            "name": MAX_NAME,
            "megabytes": MAX_UPLOAD_MEGABYTES,
            "uploads": LIMITS,
        },
    }

    def scene(asked: PageRequest) -> dict[str, Any]:
        if "number" in asked:
            return photographs.scene(photographs.key_at(asked["number"]))
        key = asked.get("key") or photographs.key_of(asked["ref_id"], asked.get("split"))
        return photographs.scene(key)

    def uploaded(path: str) -> dict[str, Any]:
        return _answered(None, lambda: photographs.scene(photographs.add_upload(Path(path))))

    routes = {"scene": scene, "readout": service.readout}
    routes |= {"download": service.download, "detect": service.detect}
    expiry = (SWEEP_SECONDS, UPLOAD_MINUTES * 60)
    with gr.Blocks(
        title=TITLE, fill_width=True, analytics_enabled=False, delete_cache=expiry
    ) as demo:
        page, queue = _page(setup), gr.HTML(" ", elem_id="queue")
        # The page clicks this button, since Gradio then sees to it that the path is an upload's.
        upload = gr.UploadButton(elem_id="upload")
        _deliver("upload", upload.upload, uploaded, upload, queue)
        for name, route in routes.items():
            _deliver(name, getattr(page, f"ask_{name}"), _of_event(route), None, queue)
        _api(service)
    return demo.queue(max_size=QUEUE_LENGTH)


def launch(demo: gr.Blocks, host: str | None = None, port: int | None = None, **more: Any) -> str:
    """Serve the app. Without `host` it is on loopback, unless GRADIO_SERVER_NAME says otherwise,
    as it does on a Space. The fonts are the visitor's own, so the page needs no other host.
    """
    theme = gr.themes.Default(
        primary_hue="orange",
        font=["system-ui", "Segoe UI", "Helvetica", "sans-serif"],
        font_mono=["ui-monospace", "Consolas", "monospace"],
    )
    return demo.launch(
        server_name=host,
        server_port=port,
        share=False,
        ssr_mode=False,
        enable_monitoring=False,
        run_history=False,
        footer_links=["api"],
        max_file_size=f"{MAX_UPLOAD_MEGABYTES}mb",
        state_session_capacity=2 * QUEUE_LENGTH,  # Gradio keeps each session's last readout
        theme=theme,
        head=f"<style>{_page_file('page.css')}</style>",  # `css` would rewrite the selectors
        **more,
    )[1]


def _page_file(name: str) -> str:
    return (PAGE / name).read_text(encoding="utf-8")


def _page(setup: Mapping[str, Any]) -> gr.HTML:
    """It draws into a shadow root, which Gradio does not restyle. The scripts share one scope."""
    styles = "".join(_page_file(f"{name}.css") for name in ("widget", "picker", "readout"))
    markup = json.dumps(f"<style>{styles}</style>{_page_file('page.html')}")
    script = "\n".join([f"const markup = {markup};", *(_page_file(f"{n}.js") for n in SCRIPTS)])
    return gr.HTML(
        "",
        html_template="",
        js_on_load=script,
        apply_default_css=False,
        elem_id="page",
        setup=setup,
    )


def _answered(ticket: Any, work: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"ticket": ticket, "value": work()}
    except InputError as error:
        return {"ticket": ticket, "error": str(error)}


def _of_event(route: Callable[[PageRequest], Any]) -> Callable[[gr.EventData], dict[str, Any]]:
    def answer(event: gr.EventData) -> dict[str, Any]:
        return _answered(event.ticket, lambda: route(event.request))

    return answer


def _deliver(name: str, on: Any, answer: Callable[..., Any], given: Any, queue: gr.HTML) -> None:
    """Answer an event, and hand the answer to server.js. Gradio writes the place in the line into
    `queue`, where work.js reads it.
    """
    letter = gr.JSON(visible=False)
    event = on(
        answer, given, letter, trigger_mode="multiple", show_progress_on=queue, **FOR_THE_PAGE
    )
    event.success(None, letter, js=HAND_OVER % name, api_visibility="private")
    event.failure(None, js=HAND_OVER % name, api_visibility="private")


def _api(service: Service) -> None:
    def describe(
        image: bytes,
        boxes: list[Any] | None = None,
        method: str = BOTH,
        expression: str | None = None,
        options: dict[str, Any] | None = None,
        question: str | None = None,
        partitions: Any = None,
    ) -> list[dict[str, Any]]:
        """An expression and its readouts for each [x, y, width, height] box, or for a question."""
        options = {"method": method} | (options or {})
        try:
            return service.describe(image, boxes, expression, options, question, partitions)
        except InputError as error:
            raise gr.Error(str(error), print_exception=False) from None

    with gr.Group(visible=False):
        inputs = [
            gr.File(label="The photograph", type="binary"),
            gr.JSON(label="[[x, y, width, height], ...] in pixels"),
            gr.Textbox(BOTH, label="The attribution method"),
            gr.Textbox(label="A text to score instead of the model's own"),
            gr.JSON(label="The pipeline's options, such as style or hide"),
            gr.Textbox(label="A question, if the model takes one"),
            gr.JSON(label='{"name": [x, y, width, height], ...}, "grid:4x4", "words", or a list'),
        ]
        gr.Button().click(describe, inputs, gr.JSON(), api_name="describe", **IN_LINE)
