"""Where people clicked in a blind review: a line for each answer, in a file that only grows."""

import codecs
import json
import logging
import os
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError

from dataset_scripts.readers.text import read_text
from dataset_scripts.schema import Id
from modeling_reg.core.boxes import Box
from modeling_reg.core.errors import InputError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
HUMAN = "human"  # the system whose expressions are the data's own sentences

_START = '{"format_version": '  # of every line


class Click(BaseModel):
    """One line of JSON for each answer. To exclude a participant, score a copy without their lines.

    Keys:
        format_version, study: The format, and a hash of what is shown to whom. A file holds one
            study.
        participant, list_number: Who answered, and which list they had.
        system, expression: Whose expression was shown, and its text.
        point: x and y in pixels of the upright image, or null for "I cannot tell".
        seconds, time: How long the answer took, and when it was saved, in Unix time.
        dataset, split, ref_id, ann_id, image_id: Which referent.
        size, bbox, distractors: The image's width and height, and the boxes by which the click is
            judged.
    """

    format_version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)]
    study: str
    participant: str
    list_number: int
    system: str
    expression: str
    point: tuple[FiniteFloat, FiniteFloat] | None
    seconds: float
    time: float
    dataset: str
    split: str
    ref_id: Id
    ann_id: Id | None
    image_id: Id
    size: tuple[PositiveInt, PositiveInt]
    bbox: Box
    distractors: list[Box]


def read_clicks(path: Path) -> list[Click]:
    """Of one study, and only a participant's first answer for a referent."""
    clicks: dict[tuple[str, str, Id], Click] = {}
    for number, written in enumerate(read_text(path).split("\n"), 1):
        if not (line := written.strip(" \t\r\0\x1a\ufeff")):  # a power cut may leave zeros
            continue
        try:
            click = Click.model_validate_json(line)
        except ValidationError as error:
            fault, where = error.errors()[0], f"{path}, line {number}"
            if "EOF while parsing" in fault["msg"] and _START.startswith(line[: len(_START)]):
                logger.warning(f"{where} was cut off while it was written, and is left out.")
                continue
            if fault["loc"] == ("format_version",) and fault["type"] == "less_than_equal":
                raise InputError(
                    f"A newer release wrote {where}. Upgrade refexp-partitions."
                ) from None
            cause = ": ".join([*map(str, fault["loc"][:1]), fault["msg"]])
            raise InputError(
                f"{where} is not a click of `refexp review --blind` ({cause}). Check --clicks, or "
                "mend the line."
            ) from None
        if click.study != next(iter(clicks.values()), click).study:
            raise InputError(
                f"{path}, line {number} is of another study than the lines above it. Keep each "
                "study in a file of its own."
            )
        clicks.setdefault((click.participant, click.split, click.ref_id), click)
    return list(clicks.values())


def clicks_to_continue(path: Path, study: str) -> list[Click]:
    """What the file holds, if that study's clicks can be appended to it."""
    clicks = read_clicks(path) if path.exists() else []
    if clicks and clicks[0].study != study:
        raise InputError(
            f"{path} holds the clicks of another study: its predictions, their file names, the "
            "referents, --human, --per-participant or --seed differ. Repeat the first command to "
            "continue that study, or choose another --clicks."
        )
    with path.open("a+b") as file:
        file.seek(0)
        if (start := file.read(4)).startswith((b"\x1f\x8b", codecs.BOM_LE, codecs.BOM_BE)) or (
            b"\0" in start and clicks
        ):
            raise InputError(f"Nothing can be appended to {path}. Save it as plain UTF-8.")
    return clicks


def append_click(path: Path, click: Click) -> None:
    """On the disk when this returns. The line is ASCII, so a cut never divides a character."""
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        is_cut_off = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * is_cut_off + json.dumps(click.model_dump()).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
