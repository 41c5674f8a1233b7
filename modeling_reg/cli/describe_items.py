"""From the arguments of `refexp describe` to checked items. Needs no torch, unless it detects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from dataset_scripts.boxes import parse_format, pixel_box
from dataset_scripts.builtin.examples import EXAMPLES, PREFIX, referents_in
from dataset_scripts.distractors import distractors_of
from dataset_scripts.lookup import Lookup, with_other_box
from dataset_scripts.readers.partitions import parse_entry
from dataset_scripts.schema import Referent
from dataset_scripts.spec import DataSpec
from modeling_reg.checkpoints.names import BUNDLED, bundle_named
from modeling_reg.core.boxes import Box, box_numbers, check_box, overlap
from modeling_reg.core.errors import InputError
from modeling_reg.core.images import open_image
from modeling_reg.inference.models import ModelOptions
from modeling_reg.inference.settings import Settings
from modeling_reg.labelling.options import DetectOptions
from modeling_reg.partitions.entries import Size
from modeling_reg.partitions.regions import region_mask
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli

if TYPE_CHECKING:
    from dataset_scripts.sources import Selection

OBJECTS = "objects"
SAME_OBJECT = 0.5  # IoU from which a given box is one of an example's objects


@dataclass(frozen=True)
class Items:
    """Of the same pictures."""

    referents: list[Referent]
    regions: dict[str, Any]
    name: str  # for messages
    paths: Sequence[str | Path] = ()  # of the pictures
    selection: "Selection | None" = None
    detects: str | None = None  # what the detector is yet to add: "boxes", or `OBJECTS`

    def check(self, models: ModelOptions, settings: Settings) -> None:
        """Refuses all that shows without a model, and without what is yet to be detected."""
        (speaker,) = models.speakers
        for referent in self.referents:
            if self.detects and isinstance(given := referent.get("partitions"), list):
                known = [part for part in given if not _names_objects(part)]
                referent = referent | {"partitions": known or None}
            (stimulus,) = open_stimuli([referent])
            if self.regions and stimulus.further:
                raise InputError("--region is for one picture. Use --partition.")
            for name, region in self.regions.items():
                if not (self.detects and isinstance(region, int)):
                    region_mask(name, region, referent, stimulus.picture.size)
            has_box = stimulus.has_box or self.detects == "boxes"
            bundle = bundle_named(speaker.model or BUNDLED)
            if bundle and (stimulus.question or not has_box):
                raise InputError(
                    f"The model {bundle} describes a box in one picture, and takes no question. "
                    "Give --box X,Y,W,H or --partition target=MASK without a question, or a "
                    "vision-language --model such as HuggingFaceTB/SmolVLM-500M-Instruct."
                )
            if not has_box and (models.listener or models.reranker or referent["distractors"]):
                raise InputError(
                    "Listeners and distractors are for a box, and there is none. Give --box "
                    "X,Y,W,H, or leave them out."
                )
            if not (has_box or stimulus.question or speaker.prompt or speaker.plugins):
                raise InputError(
                    "There is no box to describe, and nothing is asked. Give --question TEXT, "
                    "or --box X,Y,W,H for one picture."
                )
            if not (has_box or self.detects):
                _check_names(stimulus, settings)

    def files(self) -> Iterator[str | Path]:
        """Every file that they are read from, among other texts."""
        yield from self.paths
        yield from self.selection.inputs() if self.selection else ()
        given = self.referents[0].get("partitions")
        listed = given if isinstance(given, list | tuple) else [given]
        entries = [parse_entry(part) if isinstance(part, str) else part for part in listed]
        yield from _texts_in([self.regions, entries])

    def detected(self, options: DetectOptions, device: Any) -> "Items":
        from modeling_reg.labelling.detect.detector import Detector
        from modeling_reg.labelling.detect.referents import in_picture

        detector, first = Detector(options, device), self.referents[0]
        if self.detects == "boxes" or first["bbox"] is not None:
            referents = in_picture(self.referents, detector, self.name)
            return replace(self, referents=referents, detects=None)
        objects: list[Any] = [
            {"ann_id": number, "bbox": detection.bbox, "category": detection.category}
            for number, detection in enumerate(detector.find(first["image"]))
            if detection.is_wanted
        ]
        if not objects:
            raise detector.found_nothing(self.name)
        return replace(self, referents=[first | {"objects": objects}], detects=None)


def _as_object(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: row.get(key) for key in ("ann_id", "bbox", "category")}


def _names_objects(part: Any) -> bool:
    return part == OBJECTS or (isinstance(part, Mapping) and int in map(type, part.values()))


def _check_names(stimulus: Stimulus, settings: Settings) -> None:
    """Without a box, a model adds no partition of its own."""
    owners = stimulus.owners()
    for flag, given, known in (
        ("--hide", settings.hide, owners.removable),
        *((f"--{kind}", [name], owners.painted) for kind, name, _ in settings.degradations),
    ):
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"{flag} {unknown[0]}: choose from {', '.join(known)}.")


def _texts_in(given: Any) -> Iterator[str]:
    if isinstance(given, str):
        yield given
    elif isinstance(given, Mapping | list | tuple):
        for part in given.values() if isinstance(given, Mapping) else given:
            yield from _texts_in(part)


@dataclass(frozen=True)
class ItemArguments:
    """As they were typed."""

    boxes: Sequence[str]
    distractors: Sequence[str]
    box_format: str | None
    question: str | None
    partitions: Sequence[str]
    regions: Sequence[str]
    detecting: DetectOptions

    def in_pictures(self, sources: Sequence[str]) -> Items:
        """An example brings its boxes, unless the arguments make one item without a box."""
        if self.boxes and self.detecting.classes:
            raise InputError("--detect-class and --box both say what to describe. Leave one out.")
        if self.boxes and len(sources) > 1:
            raise InputError(
                "--box is for one picture. With several, give --partition dog=image:0:X,Y,W,H, "
                "counting the pictures from 0."
            )
        examples = [
            referents_in(s.removeprefix(PREFIX)) if s.startswith(PREFIX) else [] for s in sources
        ]
        paths = [
            EXAMPLES[source.removeprefix(PREFIX)].path if rows else source
            for source, rows in zip(sources, examples, strict=True)
        ]
        known, detects = examples[0], self.detecting.detect
        is_asked = self.question is not None or len(sources) > 1
        if not (self.boxes or known or detects or is_asked or self.partitions):
            raise InputError(
                "Say where the object is with --box X,Y,W,H, in pixels from the top left, let "
                "--detect find objects, or ask a --question. To try without any of them, run "
                f"`refexp describe {PREFIX}coffee`."
            )
        image, *further = map(open_image, paths)
        sizes = [picture.size for picture in (image, *further)]
        asked = self._asked(sizes)
        has_target = any(isinstance(p, dict) and "target" in p for p in asked.get("partitions", ()))
        is_one = not self.boxes and (is_asked or has_target)
        objects = [*map(_as_object, known)]
        bare: dict[str, Any] = {"bbox": None, "sentences": [], "category": None, "objects": []}
        if self.boxes:
            rows = [bare | {"bbox": self._box(text, image.size)} for text in self.boxes]
            for row in rows if self.partitions else ():
                row["objects"] = [
                    o for o in objects if overlap(o["bbox"], row["bbox"]) < SAME_OBJECT
                ]
        elif detects:
            rows = [bare]
        else:
            rows = known if known and not is_one else [bare | {"objects": objects}]
        shared = {"image": image, "width": image.width, "height": image.height}
        shared |= {"images": [image, *further]} if further else {}
        referents = [
            row | shared | {"distractors": [other["bbox"] for other in rows if other is not row]}
            for row in rows
        ]
        items = self._items(referents, asked, sizes[0], sources[0], not (self.boxes or is_one))
        return replace(items, paths=paths)

    def in_data(self, spec: DataSpec, ref_id: str) -> Items:
        """That row, or other boxes in its photograph. A question or partitions that are given
        take the place of the row's.
        """
        from dataset_scripts.sources import select

        spec.check_exists()
        selection = select(spec)
        lookup, in_pixels = Lookup(selection.splits), replace(self, box_format=None)
        row = lookup[lookup.number_of(ref_id)]
        image = row["image"] = open_image(row["image"])
        further = (row.get("images") or ())[1:]
        sizes = [image.size, *(open_image(other).size for other in further)]
        rows = in_pixels._boxed(row)
        items = in_pixels._items(rows, in_pixels._asked(sizes), image.size, f"ref_id {ref_id}")
        return replace(items, selection=selection, paths=[*_texts_in(further)])

    def _boxed(self, row: Referent) -> list[Any]:
        """The row for each box. Under `--box none` its own box is one of its objects."""
        size, has_box = row["image"].size, row.get("bbox") is not None
        if list(self.boxes) == ["none"] or not (self.boxes or has_box):
            objects = [*(row.get("objects") or ()), *[_as_object(row)] * has_box]
            return [{**row, "bbox": None, "ann_id": None, "objects": objects, "distractors": []}]
        boxes = [self._box(text, size) for text in self.boxes] or [box_numbers(row["bbox"])]
        rivals = [] if self.boxes else [other["bbox"] for other in distractors_of(row, *size)]
        return [
            (row if list(box) == row.get("bbox") else with_other_box(row, box))
            | {"bbox": box, "distractors": rivals + [other for other in boxes if other is not box]}
            for box in boxes
        ]

    def _items(
        self,
        rows: list[Any],
        asked: dict[str, Any],
        size: Size,
        name: str,
        open_ended: bool = False,
    ) -> Items:
        """Where `open_ended`, a detector's boxes would be the ones to describe."""
        if self.distractors:
            texts = () if list(self.distractors) == ["none"] else self.distractors
            asked = asked | {"distractors": [self._box(t, size, "--distractor ") for t in texts]}
        referents = [cast(Referent, row | asked) for row in rows]
        detects = ("boxes" if open_ended else OBJECTS) if self.detecting.detect else None
        first = referents[0]
        if (
            detects == OBJECTS
            and first["bbox"] is None
            and OBJECTS not in _texts_in(first.get("partitions"))
        ):
            raise InputError(
                "For an item without a box, --detect finds partitions. Add --partition objects, "
                "or leave --detect out."
            )
        return Items(referents, self._regions(size), name, detects=detects)

    def _asked(self, sizes: Sequence[Size]) -> dict[str, Any]:
        partitions = [self._entry("--partition", text, sizes) for text in self.partitions]
        asked = {"question": self.question, "partitions": partitions or None}
        return {key: value for key, value in asked.items() if value is not None}

    def _regions(self, size: Size) -> dict[str, Any]:
        regions: dict[str, Any] = {}
        for text in self.regions:
            entry = self._entry("--region", text, [size])
            if isinstance(entry, str) or entry.keys() & regions.keys():
                raise InputError(
                    f"--region {text}: give each its own name, as in dog=12,40,200,150."
                )
            if dict in map(type, entry.values()):
                raise InputError(f"--region {text}: for words or pictures, use --partition.")
            regions |= entry
        return regions

    def _entry(self, flag: str, text: str, sizes: Sequence[Size]) -> str | dict[str, Any]:
        def read_box(numbers: str, picture: int) -> Box:
            if picture >= len(sizes):
                raise InputError(f"there is no picture {picture}. They are counted from 0.")
            return self._box(numbers, sizes[picture], "")

        try:
            return parse_entry(text, read_box)
        except InputError as error:
            reason = str(error).removeprefix(f"{text:.60}: ")
            raise InputError(f"{flag} {text:.60}: {reason}") from None

    def _box(self, text: str, size: Size, flag: str = "--box ") -> Box:
        try:
            a, b, c, d = map(float, text.strip(" []()").replace(",", " ").split())
        except ValueError:
            place = f"{flag}{text}: " * bool(flag)
            raise InputError(f"{place}give four numbers, as in {flag}12,40,200,150.") from None
        if self.box_format is None:
            return check_box((a, b, c, d), *size)
        return pixel_box((a, b, c, d), parse_format(self.box_format), *size)
