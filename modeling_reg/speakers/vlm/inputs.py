"""A referent through the prompt and the model's own processor: tokens, pixels and a layout."""

import logging
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from modeling_reg.core.boxes import Box, PixelCorners, location_values, pixel_corners
from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import Grid, Partition, PartitionLayout
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.speakers.vlm import locations
from modeling_reg.speakers.vlm.chat import Chat, Tokens
from modeling_reg.speakers.vlm.families import KNOWN, Family
from modeling_reg.speakers.vlm.grids import Processed, Tile, Tiles
from modeling_reg.speakers.vlm.prompts import LOCATIONS, WHOLE, Prompt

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


def layout_of(
    names: Sequence[str],
    pictures: Sequence[Placed],
    location: dict[int, str],
    box: PixelCorners,
    length: int,
) -> PartitionLayout:
    """`location` has the text of each of that partition's tokens."""
    partitions = (
        Partition(name, list(location), labels=tuple(location.values()))
        if name == "location"
        else _visual(name, [picture for picture in pictures if picture.slot in (name, *WHOLE)], box)
        for name in names
    )
    return PartitionLayout(tuple(partitions), length)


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
        return Partition(name, cells + loose, tuple(grids))
    return Partition(name, cells + loose, tuple(grids), parts=(*parts, *[1.0] * len(loose)))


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
        self.config, self.processor, self.prompt = model.config, processor, prompt
        self.options, self.kind = dict(options), model.config.model_type
        self.family, self.tokens = KNOWN.get(self.kind, Family()), Tokens(processor.tokenizer)
        eos = np.ravel(model.generation_config.eos_token_id).tolist()
        ends = [token for token in (processor.tokenizer.eos_token_id, *eos) if token is not None]
        self.chat = Chat(processor, self.tokens, prompt, self.family, ends)
        self.settings = processor.image_processor.to_dict() | self.image_options
        self.warned_misfit = False
        if prompt.shows_whole and not self.family.grid:
            raise self._without_grid()
        if "location:model" in prompt.slots and not self.family.box:
            raise InputError(
                f"It is not known how {self.kind} models write boxes. Use {{location}} or "
                "{location:1000}, or give register_family a box."
            )

    @property
    def image_options(self) -> dict[str, Any]:
        return {**getattr(self.processor, "images_kwargs", {}), **self.options}

    def __call__(
        self, image: Image.Image, box: Box, hide: Collection[str] = (), blank: bool = False
    ) -> PromptInputs:
        """Under `blank`, each picture gives way to a grey one of its size."""
        corners, slots = pixel_corners(box, *image.size), self.prompt.pictures
        pictures = [paint(slot, image, corners, hide) for slot in slots]
        pictures = (
            [Image.new("RGB", picture.size, "grey") for picture in pictures] if blank else pictures
        )
        written = [self._location(s, box, image.size) for s in self.prompt.slots if s in LOCATIONS]
        inputs = self._process(self.chat.render(written), pictures)
        texts = [
            offset["replacement"] for offset in inputs.pop("text_replacement_offsets", [[]])[0]
        ]
        if dropped := self.chat.dropped:
            by_token = [name for name in inputs if name in _BY_TOKEN]
            inputs |= {name: inputs[name][:, :-dropped] for name in by_token}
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
            window = corners if slot == "target" else (0, 0, *image.size)
            placed.append(place(slot, positions[index], tiles, window))
            if tiles and not placed[-1].grids and not self.warned_misfit:
                self.warned_misfit = True
                logger.warning(
                    f"the grid {tiles!r:.150} of {self.kind} does not have the picture's "
                    f"{processed.tokens} tokens, and is not used."
                )
            if slot in WHOLE and not placed[-1].grids:
                raise self._without_grid()

        others = np.flatnonzero(~is_image).tolist()
        spelled, spans = self.tokens.decode(ids[others].tolist())
        location = {
            position: spelled[start:stop]
            for first, last in self.chat.find(written, spelled)
            for position, (start, stop) in zip(others, spans, strict=True)
            if start < last and first < stop
        }
        layout = layout_of(self.prompt.partitions, placed, location, corners, len(ids))
        return PromptInputs(inputs, ids, pictures, placed, layout)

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
            remedy = "Check --processor-option." if self.options else "Leave the box out."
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
        match slot:
            case "location":
                return locations.in_fractions(corners)
            case "location:words":
                return locations.in_words(corners)
            case "location:1000":
                return locations.in_steps(corners, locations.THOUSANDTHS, 1000, 1000)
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


def with_noise(stimulus: Stimulus, options: EncodingOptions) -> Image.Image:
    """A share of the pixels inside or outside the box, in random colours.

    A referent gets the same noise in any batch, and a higher level covers a lower one's pixels.
    """
    image = stimulus.picture.image
    x1, y1, x2, y2 = pixel_corners(stimulus.box, *image.size)
    for view, level in options.noise:
        random = np.random.default_rng(zlib.crc32(f"{options.seed}{view}{stimulus.box}".encode()))
        colours = random.integers(0, 256, (image.height, image.width, 3), dtype=np.uint8)
        within = np.full(colours.shape[:2], view != "target")
        within[y1:y2, x1:x2] = view == "target"
        covered = within & (random.random(within.shape, dtype=np.float32) < level)
        image = Image.composite(Image.fromarray(colours), image, Image.fromarray(covered))
    return image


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
