"""What the demo does with a visitor's request, apart from any page."""

import json
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import ImageDraw

from modeling_reg.attribution.focus import Focus
from modeling_reg.attribution.result import Description
from modeling_reg.core.boxes import box_numbers, check_box
from modeling_reg.core.errors import InputError
from modeling_reg.core.private_paths import short_name
from modeling_reg.core.thumbnails import Thumbnails
from modeling_reg.decoding.settings import Decoding, tuning_options
from modeling_reg.demo.partitions import check_repainting, named_boxes, with_partitions
from modeling_reg.demo.photographs import Photograph, Photographs, open_upload
from modeling_reg.demo.readout import readout_data, verdict_in_words
from modeling_reg.demo.reproduce import Launch, used
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.requests import Request, split_by_box
from modeling_reg.inference.settings import Settings
from modeling_reg.listeners.base import Listener, ListenerResult, verdict_keys
from modeling_reg.report.description_figure import description_figure
from modeling_reg.report.pictures import data_url
from modeling_reg.report.remarks import printable
from modeling_reg.report.style import save_figure
from modeling_reg.speakers.abilities import caching_views
from modeling_reg.speakers.absence import removable
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli

if TYPE_CHECKING:
    from modeling_reg.labelling.detect.detector import Detector

# One visitor's request holds up everyone else's.
MAX_BOXES, MAX_CHARACTERS, MAX_SENTENCES = 32, 200, 6
MAX_BEAMS, _ = tuning_options()["num_beams"].slider or (1, 1)
MAX_COALITIONS = 256  # as many as the exact values of eight players take
VIEW_SIDE = 320
TYPED = "Your expression"
SHALLOW = 12  # layers. A map for each word and head of a deeper model would take megabytes

PageRequest = Mapping[str, Any]
"""A photograph's `key`, pipeline `options`, and a `box`, a `question` or both. It may have
`partitions`, `distractors` with their `titles`, a `region`, a typed `expression`, a `foil`,
`people` for their sentences, and the numbers of its `speakers`.

It comes from a visitor, so nothing in it is ever taken for a path or a model's name.
"""


class PanelRow(NamedTuple):
    title: str
    request: Request
    description: Description


class Answer(NamedTuple):
    """Of one speaker."""

    describer: Describer
    settings: Settings
    photograph: Photograph
    stimulus: Stimulus  # of the first row, whose partitions all rows share
    rows: list[PanelRow]
    notes: list[str]

    def thumbnails(self) -> Thumbnails:
        referent, layout = self.stimulus.referent, self.rows[0].description.layout
        views = self.describer.views(referent, layout, self.settings, VIEW_SIDE)
        return Thumbnails.of(self.photograph.image, views, partitions=self.stimulus.partitions)


@dataclass(frozen=True)
class Service:
    """Keeps nothing between requests. The app's queue calls it from one thread at a time."""

    describers: Sequence[Describer]
    photographs: Photographs
    launch: Launch = field(default_factory=Launch)
    listener: Listener | None = None
    detector: "Detector | None" = None

    @property
    def names(self) -> list[str]:
        """Of the speakers: short, unless two would then be alike."""
        whole = [describer.speaker.name for describer in self.describers]
        short = [*map(short_name, whole)]
        return short if len(set(short)) == len(short) else whole

    def readout(self, request: PageRequest) -> dict[str, Any]:
        numbers = request.get("speakers", [0])
        if not 1 <= len(numbers) <= 2:
            raise InputError("Choose one model, or two.")
        titles = request.get("titles") or ()
        return {"panels": [self._panel(self._answer(request, n), titles) for n in numbers]}

    def _panel(self, answer: Answer, given_titles: Sequence[Any]) -> dict[str, Any]:
        describer, settings, _, stimulus, rows, notes = answer
        referent, descriptions = stimulus.referent, [row.description for row in rows]
        data = readout_data(descriptions, answer.thumbnails())
        hide, noise = removable(describer.speaker, stimulus)
        hide = [name for name in hide if "," not in name]  # --hide would split a word like 1,000
        data["names"] = {"hide": hide, "noise": noise}
        phrases = used(describer.speaker, referent, settings)
        heard = self._heard(answer)
        titles = {
            box_numbers(box): str(given_titles[n])
            if n < len(given_titles)
            else f"distractor {n + 1}"
            for n, box in enumerate(referent["distractors"] or ())
        }
        for number, (sentence, row) in enumerate(zip(data["sentences"], rows, strict=True)):
            sentence |= {"title": row.title, "is_typed": row.title == TYPED}
            sentence["verdict"] = heard and verdict_in_words(heard, number, titles)
        if self.listener and stimulus.has_box:
            is_itself = self.listener.model_fingerprint == describer.speaker.model_fingerprint
            phrase = f"Listener: {self.listener.name}" + ", the speaker itself" * is_itself
            phrase += ", which needs a distractor" * (not referent["distractors"])
            phrases.append({"text": phrase, "alters": is_itself})
        return data | {"used": phrases, "warnings": data["warnings"] + notes}

    def download(self, request: PageRequest) -> dict[str, str]:
        """Of one `speaker`, in a `view`: the `kind` "json", or "figure" of one `sentence`."""
        answer = self._answer(request, request["speaker"])
        speaker, settings = answer.describer.speaker, answer.settings
        focus = Focus.parse(request["view"])
        records = [
            self.launch.record(speaker, answer.photograph, row.request, settings, focus)
            for row in answer.rows
        ]
        if request["kind"] == "figure":
            row, record = answer.rows[request["sentence"]], records[request["sentence"]]
            content = _figure(answer, row, focus, record["command"])
            return {"name": "description.png", "url": data_url(content, "png")}
        heard = self._heard(answer)
        verdicts = heard.verdicts if heard else [None] * len(records)
        results = [
            row.description.to_dict()
            | focus.to_dict(row.description)
            | (verdict_keys(verdict) if self.listener and answer.stimulus.has_box else {})
            | {"used": record}
            for row, verdict, record in zip(answer.rows, verdicts, records, strict=True)
        ]
        return {"name": "description.json", "text": json.dumps(results, indent=2)}

    def describe(
        self,
        content: bytes | None,
        boxes: Any,
        expression: str | None,
        options: Mapping[str, Any],
        question: str | None = None,
        partitions: Any = None,
    ) -> list[dict[str, Any]]:
        """What `refexp describe --json` prints, for the first speaker."""
        if content is None or not isinstance(boxes, list | None):
            raise InputError("Send an image, and boxes as [[x, y, width, height], ...].")
        boxes = [boxes] if boxes and not isinstance(boxes[0], list) else boxes or []
        if partitions and len(boxes) > 1:
            raise InputError("The demo takes partitions beside one box. Send the boxes in turn.")
        describer = self.describers[0]
        settings = _settings(options, boxes, expression, question).fitted(describer.speaker)
        photograph = open_upload(content, "that was sent")
        items = split_by_box({"image": photograph.image, "boxes": boxes or None})
        referents = [
            with_partitions(photograph.referent_at(item["bbox"]), question, partitions)
            | {"distractors": item.get("distractors")}
            for item in items
        ]
        stimuli = open_stimuli(referents)
        check_repainting(describer.speaker, stimuli[0], settings)
        requests = [Request(row, [expression] if expression else None) for row in referents]
        groups = describer.run(requests, settings, stimuli)
        return [description.to_dict() for (description,) in groups]

    def detect(self, request: PageRequest) -> dict[str, Any]:
        """`boxes` has the detections, the surest first, each with its class and number as a
        `label`. `objects` has them as partitions.
        """
        if self.detector is None:
            raise InputError("This demo was started without --detect.")
        image = self.photographs.open(request["key"]).image
        if not (detections := [d for d in self.detector.find(image) if d.is_wanted]):
            raise InputError("The detector finds nothing in this photograph. Drag a box yourself.")
        counts: Counter[str] = Counter()
        boxes = []
        for detection in detections:
            counts[detection.category] += 1
            label = f"{detection.category} {counts[detection.category]}"
            boxes.append({"box": list(detection.bbox), "label": label})
        note = f"Found: {', '.join(f'{count} {kind}' for kind, count in counts.items())}."
        objects = named_boxes(
            [{"bbox": o.bbox, "category": o.category} for o in detections], image.size
        )
        return {"boxes": boxes[:MAX_BOXES], "count": len(boxes), "note": note, "objects": objects}

    def _answer(self, request: PageRequest, number: Any) -> Answer:
        if type(number) is not int or number not in range(len(self.describers)):
            raise InputError("This demo has no such model. Load the page again.")
        describer, box = self.describers[number], request.get("box")
        distractors = (box and request.get("distractors")) or []
        typed, foil, question = (
            str(request.get(name) or "").strip() for name in ("expression", "foil", "question")
        )
        settings = _settings(request["options"], [box, *distractors], typed, foil, question)
        info = describer.speaker.info
        settings = replace(
            settings,
            style=info.style_for(None, settings.style),  # of two speakers, one may lack it
            head_maps=sum(info.depth.values()) <= SHALLOW,
        ).fitted(describer.speaker)
        photograph, referent = self.photographs.boxed(request["key"], box)
        referent = with_partitions(referent, question, request.get("partitions"))
        size, region = photograph.image.size, request.get("region")
        referent["distractors"] = [check_box(box, *size) for box in distractors]
        regions = {"region": check_box(region, *size)} if region else None
        (stimulus,) = open_stimuli([referent])
        check_repainting(describer.speaker, stimulus, settings)

        base = Request(referent, foil=foil or None, regions=regions)
        name = self.names[number] if len(self.describers) > 1 else "The model"
        asked = [(f"{name} says", base)]
        if settings.decoding.uses_distractors and distractors:
            alone = replace(base, referent=referent | {"distractors": []})
            asked.append(("Without the distractors", alone))
        asked += [(TYPED, replace(base, expressions=[typed]))] * bool(typed)
        people = referent["sentences"] if request.get("people") and not question else []
        notes = [f"Only the first {MAX_SENTENCES} of people's sentences are scored."]
        notes *= len(people) > MAX_SENTENCES

        def row(title: str, request: Request) -> PanelRow:
            ((description,),) = describer.run(
                [request], settings, [replace(stimulus, referent=request.referent)]
            )
            return PanelRow(title, request, description)

        with caching_views(describer.speaker):
            rows = [row(*pair) for pair in asked]
            for sentence in people[:MAX_SENTENCES]:
                try:
                    rows.append(
                        row("A person said", Request(referent, [sentence], regions=regions))
                    )
                except InputError as error:  # as when it is too long; the visitor cannot mend that
                    notes.append(f"“{sentence}” is not scored. {error}")
        return Answer(describer, settings, photograph, stimulus, rows, notes)

    def _heard(self, answer: Answer) -> ListenerResult | None:
        """Always among the drawn distractors, also for the words that were chosen without them."""
        if self.listener is None or not answer.stimulus.has_box:
            return None
        texts = [row.description.expression for row in answer.rows]
        try:
            return self.listener.hear([answer.rows[0].request.referent], [texts])[0]
        except InputError as error:
            answer.notes.append(str(error))
            return None


def _figure(answer: Answer, row: PanelRow, focus: Focus, command: str) -> bytes:
    describer, settings, referent = answer.describer, answer.settings, row.request.referent
    thumbnails = describer.thumbnails(referent, row.description.layout, settings)
    for region in (row.request.regions or {}).values():
        x, y, w, h = (thumbnails.scale * value for value in region)
        ImageDraw.Draw(thumbnails.photograph).rectangle(
            (x, y, x + w, y + h), outline="#f0e442", width=3
        )
    phrases = [phrase["text"] for phrase in used(describer.speaker, referent, settings)]
    if referent.get("ref_id") is not None:
        phrases.insert(0, "ref_id {ref_id} of {split}".format_map(referent))
    notes = ["The yellow box is the region."] * bool(row.request.regions)
    phrases.insert(0, f"{row.title}: “{printable(row.description.expression)}”")
    notes += [f"{'. '.join(phrases)}.", f"To repeat: {command} --figure again.png"]
    figure = description_figure([row.description], [thumbnails], settings.caption(), focus, notes)
    with tempfile.TemporaryDirectory() as folder:
        save_figure(figure, path := Path(folder) / "figure.png")
        return path.read_bytes()


def _settings(options: Mapping[str, Any], boxes: Sequence[Any], *texts: str | None) -> Settings:
    settings = Settings.from_keywords(options)
    for what, count, limit in (
        ("boxes", len(boxes), MAX_BOXES),
        ("beams", settings.decoding.beams, max(MAX_BEAMS, Decoding(settings.decoding.name).beams)),
        ("coalitions", settings.coalitions or 0, MAX_COALITIONS),
        ("characters of a text", max(len(text or "") for text in texts), MAX_CHARACTERS),
    ):
        if count > limit:
            raise InputError(f"The demo takes up to {limit} {what}, not {count}. Give fewer.")
    return settings
