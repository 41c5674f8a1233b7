"""A referent through the prompt and the model's own processor: tokens, pixels and a layout."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, cycle, pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from modeling_reg.core.boxes import Box, PixelCorners, location_values, pixel_corners
from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import Grid, Partition, PartitionLayout, Span
from modeling_reg.partitions.entries import picture_name
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.speakers.vlm import locations
from modeling_reg.speakers.vlm.chat import Chat, Tokens
from modeling_reg.speakers.vlm.families import KNOWN, Family
from modeling_reg.speakers.vlm.grids import Processed, Tile, Tiles
from modeling_reg.speakers.vlm.prompts import PICTURES, QUESTION, WHOLE, Prompt

logger = logging.getLogger(__name__)


_BY_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")

OUTLINE = 1 / 160  # of the longer side


@dataclass(frozen=True)
class Placed:
    """A picture in a prompt. Without `grids`, all of its tokens are `loose`."""

    slot: str
    grids: tuple[Grid, ...]  # in the photograph's pixels
    cells: list[int]  # their positions
    loose: list[int]  # those of tokens that show no cell


def place(slot: str, positions: list[int], tiles: Tiles, window: PixelCorners) -> Placed:
    """`window` is the part of the photograph that the picture is."""
    origin, size = np.tile(window[:2], 2), np.tile(np.subtract(window[2:], window[:2]), 2)
    grids, is_cell = [], []
    for tile in tiles or ():
        if isinstance(tile, int):
            is_cell += [False] * tile
            continue
        is_cell += ([True] * tile.columns + [False] * tile.row_ends) * tile.rows
        if tile.rows and tile.columns:
            x1, y1, x2, y2 = (origin + size * tile.extent).round(6).tolist()
            grids.append(Grid(tile.rows, tile.columns, (x1, y1, x2, y2), window))
    if len(is_cell) != len(positions):  # the family's rule does not fit this checkpoint
        return Placed(slot, (), [], positions)
    tokens, mask = np.array(positions), np.array(is_cell)
    return Placed(slot, tuple(grids), tokens[mask].tolist(), tokens[~mask].tolist())


def inside(grid: Grid, box: PixelCorners) -> np.ndarray:
    """[cells]: the part of each that lies in the box."""
    assert grid.extent is not None
    parts = []
    for axis, count in ((1, grid.rows), (0, grid.columns)):
        lines = np.linspace(grid.extent[axis], grid.extent[axis + 2], count + 1)
        parts.append(np.diff(lines.clip(box[axis], box[axis + 2])) / np.diff(lines))
    return np.outer(*parts).ravel().round(9)


def _of_box(
    names: Sequence[str], pictures: Sequence[Placed], location: dict[int, str], box: PixelCorners
) -> tuple[Partition, ...]:
    """`location` has the text of each of that partition's tokens."""
    return tuple(
        Partition(name, list(location), labels=tuple(location.values()))
        if name == "location"
        else _visual(name, [picture for picture in pictures if picture.slot in (name, *WHOLE)], box)
        for name in names
    )


def _of_pictures(pictures: Sequence[Placed], count: int) -> tuple[Partition, ...]:
    """A prompt shows each of `count` pictures once, or a single one any number of times."""
    return tuple(
        Partition(
            picture_name(index, count),
            [n for p in pictures[index::count] for n in p.cells]
            + [n for p in pictures[index::count] for n in p.loose],
            tuple(grid for picture in pictures[index::count] for grid in picture.grids),
            picture=index,
        )
        for index in range(count)
    )


def _visual(name: str, pictures: Sequence[Placed], box: PixelCorners) -> Partition:
    grids: list[Grid] = []
    parts: list[float] = []
    for picture in pictures:
        for grid in picture.grids:
            grids.append(replace(grid, window=box) if name == "target" else replace(grid, hole=box))
            covered = inside(grid, box) if name == "target" else 1 - inside(grid, box)
            parts += covered.tolist() if picture.slot in WHOLE else [1.0] * len(covered)
    cells = [position for picture in pictures for position in picture.cells]
    loose = [position for picture in pictures if picture.slot == name for position in picture.loose]
    if not any(picture.slot in WHOLE for picture in pictures):
        return Partition(name, cells + loose, tuple(grids), picture=0)
    return Partition(
        name, cells + loose, tuple(grids), parts=(*parts, *[1.0] * len(loose)), picture=0
    )


@dataclass(frozen=True)
class PromptInputs:
    inputs: dict[str, Any]  # as the processor gave them, less any tokens that the opening replaces
    ids: Tensor  # [positions]: with the answer's opening
    pictures: list[Image.Image]
    placed: list[Placed]
    layout: PartitionLayout


class PromptProcessor:
    def __init__(
        self, model: Any, processor: Any, prompt: Prompt, options: Mapping[str, Any]
    ) -> None:
        self.model, self.config, self.processor, self.prompt = (
            model,
            model.config,
            processor,
            prompt,
        )
        self.options, self.kind = dict(options), model.config.model_type
        self.family, self.tokens = KNOWN.get(self.kind, Family()), Tokens(processor.tokenizer)
        eos = np.ravel(model.generation_config.eos_token_id).tolist()
        ends = [token for token in (processor.tokenizer.eos_token_id, *eos) if token is not None]
        self.chat = Chat(processor, self.tokens, prompt, self.family, ends)
        self.settings = processor.image_processor.to_dict() | self.image_options
        self.warned_misfit = self.warned_of_box = False
        self.variants = {prompt: self}
        if prompt.shows_whole and QUESTION not in prompt.slots and not self.family.grid:
            raise self._without_grid()
        if "location:model" in prompt.slots and not self.family.box:
            raise InputError(
                f"It is not known how {self.kind} models write boxes. Use {{location}} or "
                "{location:1000}, or give register_family a box."
            )

    @property
    def image_options(self) -> dict[str, Any]:
        return {**getattr(self.processor, "images_kwargs", {}), **self.options}

    def for_item(self, stimulus: Stimulus) -> "PromptProcessor":
        asked = stimulus.question is not None
        prompt = self.prompt.for_item(stimulus.has_box, asked, len(stimulus.pictures))
        if asked and stimulus.has_box and not prompt.needs_box and not self.warned_of_box:
            self.warned_of_box = True
            logger.warning(
                "the prompt does not show the box, which only divides the picture into target and "
                "context. To point it out, add {location}, or use {marked}."
            )
        if prompt not in self.variants:
            self.variants[prompt] = PromptProcessor(
                self.model, self.processor, prompt, self.options
            )
        return self.variants[prompt]

    def __call__(
        self,
        images: Image.Image | Sequence[Image.Image],
        box: Box | None,
        hide: Collection[str] = (),
        blank: bool = False,
        question: str = "?",
    ) -> PromptInputs:
        """Under `blank`, each picture gives way to a grey one of its size."""
        images = [images] if isinstance(images, Image.Image) else images
        size, slots = images[0].size, self.prompt.pictures
        corners = pixel_corners(box or (0, 0, *size), *size)
        pictures = [
            paint(slot, image, corners, hide) if box else image
            for slot, image in zip(slots, cycle(images))
        ]
        pictures = (
            [Image.new("RGB", picture.size, "grey") for picture in pictures] if blank else pictures
        )
        fillings = [slot for slot in self.prompt.slots if slot not in PICTURES]
        written = [
            self._location(slot, box, size)
            if box and slot != QUESTION
            else self.tokens.disarmed(question)
            for slot in fillings
        ]
        inputs = self._process(self.chat.render(written), pictures)
        texts = [
            offset["replacement"] for offset in inputs.pop("text_replacement_offsets", [[]])[0]
        ]
        if dropped := self.chat.dropped:
            by_token = [name for name in inputs if name in _BY_TOKEN]
            inputs |= {name: inputs[name][:, :-dropped] for name in by_token}
        if QUESTION in fillings and question not in written:
            inputs = self._rearmed(inputs, written, fillings, question)
            written = [
                question if slot == QUESTION else text
                for slot, text in zip(fillings, written, strict=True)
            ]
        ids = torch.cat([inputs["input_ids"][0], torch.tensor(self.chat.opening).long()])
        is_image = (ids == self.config.image_token_id).numpy()

        placed, positions = [], self._by_picture(np.flatnonzero(is_image), texts, len(slots))
        for index, (slot, picture) in enumerate(zip(slots, pictures, strict=True)):
            processed = Processed(
                width=picture.width,
                height=picture.height,
                tokens=len(positions[index]),
                text="".join(texts[index : index + 1]),
                index=index,
                count=len(slots),
                inputs=inputs,
                settings=self.settings,
                processor=self.processor,
                config=self.config,
            )
            tiles = self.family.grid(processed) if self.family.grid else None
            tiles = [tiles] if isinstance(tiles, Tile) else tiles
            window = corners if slot == "target" else (0, 0, *picture.size)
            placed.append(place(slot, positions[index], tiles, window))
            if tiles and not placed[-1].grids and not self.warned_misfit:
                self.warned_misfit = True
                logger.warning(
                    f"the grid {tiles!r:.150} of {self.kind} does not have the picture's "
                    f"{processed.tokens} tokens, and is not used."
                )
            if box and slot in WHOLE and not placed[-1].grids:
                raise self._without_grid()

        location, asked = {}, {}
        spelled, spans = self._spelled(inputs)
        for slot, (first, last) in zip(fillings, self.chat.find(written, spelled), strict=True):
            for position, (start, stop) in _within(spans, first, last).items():
                if slot == QUESTION:
                    asked[position] = max(start, first) - first, min(stop, last) - first
                else:
                    location[position] = spelled[start:stop]
        partitions = (
            _of_box(self.prompt.partitions, placed, location, corners)
            if box
            else _of_pictures(placed, len(images))
        )
        layout = PartitionLayout(partitions, len(ids), asked)
        return PromptInputs(inputs, ids, pictures, placed, layout)

    def _spelled(self, inputs: Mapping[str, Any]) -> tuple[str, dict[int, Span]]:
        """The prompt less its image tokens, and by position each token's characters."""
        ids = inputs["input_ids"][0]
        others = (ids != self.config.image_token_id).nonzero()[:, 0]
        text, spans = self.tokens.decode(ids[others].tolist())
        return text, dict(zip(others.tolist(), spans, strict=True))

    def _rearmed(
        self, inputs: dict[str, Any], written: list[str], fillings: list[str], question: str
    ) -> dict[str, Any]:
        """The processor saw a harmless question. Its tokens give way to the true one's, in which
        "<image>" and the like are letters.
        """
        spelled, spans = self._spelled(inputs)
        places = zip(fillings, self.chat.find(written, spelled), strict=True)
        for first, last in reversed([span for slot, span in places if slot == QUESTION]):
            tokens = _within(spans, first, last)
            start, stop = min(tokens), max(tokens) + 1
            text = (
                spelled[tokens[start][0] : first] + question + spelled[last : tokens[stop - 1][1]]
            )
            ids = torch.tensor([self.tokens.encode(text)[0]])
            for name in inputs.keys() & _BY_TOKEN:
                values = inputs[name]
                middle = ids if name == "input_ids" else values[:, [start]].expand_as(ids)
                inputs[name] = torch.cat([values[:, :start], middle, values[:, stop:]], dim=1)
        return inputs

    def _process(self, text: str, pictures: list[Image.Image]) -> dict[str, Any]:
        first = self.processor.tokenizer.bos_token
        try:
            return dict(
                self.processor(
                    text=[text],
                    images=[pictures],
                    add_special_tokens=not (first and text.startswith(first)),
                    return_text_replacement_offsets=True,
                    return_tensors="pt",
                    **self.options,
                )
            )
        except Exception as error:  # each processor has its own kinds
            sizes = " and ".join(f"{picture.width}x{picture.height}" for picture in pictures)
            remedy = "Check --processor-option." if self.options else "Leave the item out."
            raise InputError(
                f"The model's processor fails on pictures of {sizes} pixels "
                f"({' '.join(str(error).split()):.200}). {remedy}"
            ) from error

    def _by_picture(self, positions: np.ndarray, texts: Sequence[str], count: int) -> list[Any]:
        """The positions of each picture's tokens."""
        token = self.tokens.whole.id_to_token(self.config.image_token_id)
        edges = [0, *accumulate(text.count(token) for text in texts)]
        if len(texts) != count or edges[-1] != len(positions):  # then each must be one run
            edges = [0, *np.flatnonzero(np.diff(positions) > 1) + 1, len(positions)]
        if count > 1 and len(edges) != count + 1:
            raise InputError(
                f"The processor of this {self.kind} model does not tell which tokens are which "
                "picture's. Use a prompt with one picture."
            )
        edges = edges if count > 1 else [0, len(positions)]
        return [positions[start:stop].tolist() for start, stop in pairwise(edges)]

    def _location(self, slot: str, box: Box, size: tuple[int, int]) -> str:
        corners, form = location_values(box, *size)[:4], self.family.box or ""
        if slot != "location:model":
            return locations.for_any_model(slot, corners)
        return locations.in_scale(corners, form, self.family.scale, lambda: self._resized(size))

    def _resized(self, size: tuple[int, int]) -> tuple[int, int]:
        resized = self.processor.image_processor(Image.new("RGB", size), **self.options)
        _, down, across = resized["image_grid_thw"][0].tolist()
        return across * self.settings["patch_size"], down * self.settings["patch_size"]

    def _without_grid(self) -> InputError:
        return InputError(
            "{marked} and {image} need the place of each image token, which is not known for this "
            f"{self.kind} model. Use --prompt views, or give register_family a grid."
        )


def _within(spans: Mapping[int, Span], first: int, last: int) -> dict[int, Span]:
    return {
        at: (start, stop) for at, (start, stop) in spans.items() if start < last and first < stop
    }


def paint(slot: str, image: Image.Image, box: PixelCorners, hide: Collection[str]) -> Image.Image:
    """What a placeholder becomes. `hide` blacks out parts of a whole picture, and no other."""
    if slot == "target":
        return image.crop(box)
    hide = ("target",) if slot == "context" else hide
    picture = Image.new("RGB", image.size) if "context" in hide else image.copy()
    picture.paste(0 if "target" in hide else image.crop(box), box)
    if slot == "marked":
        half = max(1, round(OUTLINE * max(image.size) / 2))
        outer = box[0] - half, box[1] - half, box[2] + half - 1, box[3] + half - 1
        ImageDraw.Draw(picture).rectangle(outer, outline=(255, 0, 0), width=2 * half)
    return picture
