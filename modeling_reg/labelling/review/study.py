"""A blind review: who is shown which expression, and what their answers add to the clicks.

A participant is sent expressions, pictures and a count, and nothing else that is known here.
"""

import logging
import math
import random
import re
import time
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field

from dataset_scripts.distractors import distractors_of
from dataset_scripts.readers.text import text_encoding
from dataset_scripts.schema import Id
from dataset_scripts.sources import Selection, select, select_quietly
from dataset_scripts.spec import DataSpec
from modeling_reg.core.boxes import box_numbers
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.labelling.options import StudyOptions
from modeling_reg.labelling.review.clicks import (
    FORMAT_VERSION,
    HUMAN,
    Click,
    append_click,
    clicks_to_continue,
)
from modeling_reg.metrics.matching import ReferenceRow, match, referent_rows
from modeling_reg.metrics.predictions import read_predictions

logger = logging.getLogger(__name__)

ABSENT_AFTER = 30 * 60  # seconds without an answer, after which the rest of a list is free again

Fraction = Annotated[float, Field(ge=0, le=1)]


class Trial(NamedTuple):
    split: str
    row: int
    ref_id: Id
    system: str
    expression: str


class Answer(BaseModel):
    trial: str
    point: tuple[Fraction, Fraction] | None  # of the picture's width and height
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass
class _Participant:
    list_number: int
    last_active: float
    answered: set[tuple[str, Id]] = field(default_factory=set)  # splits and ref_ids


def read_systems(
    paths: Sequence[Path], spec: DataSpec, options: StudyOptions
) -> tuple[Selection, dict[str, dict[str, dict[int, str]]]]:
    """The data, and each system's expressions by split and row. A system has its file's name."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file of predictions is given twice. Give each once.")
    names = [path.name for path in paths]
    if len({*names, HUMAN}) <= len(names):
        names = [str(path.absolute()) for path in paths]
    with text_encoding(spec.encoding):
        files = dict(zip(names, map(read_predictions, paths), strict=True))
    selection = select(spec, need_sentences=options.human)
    selection.require_boxes("`refexp review --blind`")
    everything = replace(spec, splits=(), limit=None)
    all_splits = cache(lambda: referent_rows(select_quietly(everything, "all")))
    systems = {
        name: match(file, selection, all_splits, bool(spec.splits)) for name, file in files.items()
    }
    if options.human:
        choose = random.Random(options.seed).choice
        systems[HUMAN] = {
            split: {row: choose(texts) for row, texts in enumerate(rows["sentences"]) if texts}
            for split, rows in selection.splits.items()
        }
    return selection, systems


def latin_lists(
    splits: Mapping[str, Sequence[ReferenceRow]],
    systems: Mapping[str, Mapping[str, Mapping[int, str]]],
    longest: int,
    seed: int,
) -> list[list[Trial]]:
    """The referents that all systems cover, in blocks. A block has a list for each system, and
    those lists show each of its referents once under each system.
    """
    names, shuffle = sorted(systems), random.Random(seed).shuffle
    by_image: dict[Id, list[tuple[str, int, Id]]] = {}
    for split in sorted(splits):
        for referent in splits[split]:
            if all(referent["row"] in system[split] for system in systems.values()):
                place = split, referent["row"], referent["ref_id"]
                by_image.setdefault(referent["image_id"], []).append(place)
    if not by_image:
        raise InputError(
            f"No referent has an expression of each of {', '.join(names)}. Check --split."
        )
    shuffle(pictures := list(by_image.values()))
    for picture in pictures:
        shuffle(picture)
    # Dealt out in turn, so that one picture's referents go to different people where they can.
    dealt = [place for picture in pictures for place in picture]
    blocks = math.ceil(len(dealt) / longest)
    return [
        [
            Trial(split, row, ref_id, name, systems[name][split][row])
            for position, (split, row, ref_id) in enumerate(dealt[block::blocks])
            for name in [names[(position + turn) % len(names)]]
        ]
        for block in range(blocks)
        for turn in range(len(names))
    ]


class Study:
    """A study in progress, apart from any page. One thread may call it at a time."""

    def __init__(self, paths: Sequence[Path], spec: DataSpec, options: StudyOptions) -> None:
        self.options = options
        self.selection, systems = read_systems(paths, spec, options)
        splits = referent_rows(self.selection)
        self.lists = latin_lists(splits, systems, options.per_participant, options.seed)
        shown = [(trial, splits[trial.split][trial.row]) for part in self.lists for trial in part]
        self.digest = digest(
            len(self.lists),
            options.seed,
            [(*trial, referent["image_id"], referent["bbox"]) for trial, referent in shown],
        )
        self.participants: dict[str, _Participant] = {}
        for click in clicks_to_continue(options.clicks, self.digest):
            self._count(click)
        logger.info(
            f"Every system has an expression for {len(shown) // len(systems):,} of the "
            f"{sum(map(len, splits.values())):,} referents. One click for each of those takes "
            f"{len(self.lists):,} participants, with up to {len(self.lists[0]):,} clicks each. "
            f"Participants so far: {len(self.participants):,}."
        )

    def state(self, name: str) -> dict[str, Any]:
        """All that the page is told. A new name takes the list that has had the least work."""
        if (name := _checked_name(name)) not in self.participants:
            self.participants[name] = _Participant(self._emptiest_list(), time.time())
        participant, (token, trial) = self.participants[name], self._current(name)
        return {
            "done": len(participant.answered),
            "total": len(self.lists[participant.list_number]),
            "trial": token,
            "expression": trial and trial.expression,
            "code": None if trial else self.options.completion_code,
        }

    def image(self, name: str, token: str) -> Any:
        current, trial = self._current(_checked_name(name))
        if not trial or token != current:
            raise InputError("This picture is not the current one. Reload the page.")
        return self.selection.splits[trial.split][trial.row]["image"]

    def answer(self, name: str, answer: Answer) -> dict[str, Any]:
        """An answer to any but the current trial, such as one that is sent twice, is ignored."""
        self.state(name := _checked_name(name))
        token, trial = self._current(name)
        if trial and answer.trial == token:
            referent = self.selection.splits[trial.split][trial.row]
            width, height = referent["width"], referent["height"]
            distractors = distractors_of(referent, width, height)
            point = answer.point and (answer.point[0] * width, answer.point[1] * height)
            click = Click(
                format_version=FORMAT_VERSION,
                study=self.digest,
                participant=name,
                list_number=self.participants[name].list_number,
                system=trial.system,
                expression=trial.expression,
                point=point and (round(point[0], 1), round(point[1], 1)),
                seconds=round(answer.seconds, 3),
                time=round(time.time(), 3),
                dataset=self.selection.name,
                split=trial.split,
                size=(width, height),
                distractors=[box_numbers(other["bbox"]) for other in distractors],
                **{key: referent[key] for key in ("ref_id", "ann_id", "image_id", "bbox")},
            )
            append_click(self.options.clicks, click)
            self._count(click)
        return self.state(name)

    def _count(self, click: Click) -> None:
        new = _Participant(click.list_number, click.time)
        participant = self.participants.setdefault(click.participant, new)
        participant.answered.add((click.split, click.ref_id))
        participant.last_active = click.time

    def _current(self, name: str) -> tuple[str | None, Trial | None]:
        """With a token for it that says nothing of referent or system."""
        if participant := self.participants.get(name):
            trials = list(self.lists[participant.list_number])
            random.Random(f"{self.options.seed} {name}").shuffle(trials)
            for step, trial in enumerate(trials):
                if (trial.split, trial.ref_id) not in participant.answered:
                    return digest(self.digest, name, participant.list_number, step), trial
        return None, None

    def _emptiest_list(self) -> int:
        """Someone at work is expected to finish, and someone who left counts for what they did."""
        loads = [0.0] * len(self.lists)
        for participant in self.participants.values():
            has_left = time.time() - participant.last_active > ABSENT_AFTER
            done = len(participant.answered) / len(self.lists[participant.list_number])
            loads[participant.list_number] += done if has_left else 1
        return loads.index(min(loads))


def _checked_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip())
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise InputError("An id has up to 64 letters and digits, and may hold . @ _ or -.")
    return name
