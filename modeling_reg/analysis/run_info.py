"""What an analysis records of how it was made: the `run` of summary.json.

The types are those of the current format. `migrations` fills in what an earlier one lacks. A field
with a default applies to some runs only, and is left out of the others' records.
"""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from dataset_scripts.readers.partitions import with_mask_paths
from dataset_scripts.spec import ASKING, DataSpec
from modeling_reg.core.files import as_stored
from modeling_reg.core.private_paths import short_name, text_without_folders

SOURCE_PATHS = ("source", "images")  # the data options that name files

# The kinds of item. The partitions of the first three are the paper's, or the speaker's for a box.
BOX, MASK, BOX_AND_QUESTION = PAPER_KINDS = "box", "mask", "box and question"
PARTITIONS, QUESTION = "partitions", "question"
ASKED_KINDS = BOX_AND_QUESTION, QUESTION


class _Info(BaseModel):
    # A speaker's or listener's `about` may have keys of its own.
    model_config = ConfigDict(extra="allow", validate_by_name=True)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_unset=True)


class ModelInfo(_Info):
    name: str
    fingerprint: str  # of its weights
    speaker_fingerprint: str | None  # also of how it was run; None if that was not recorded
    training_protocol: str
    partition_dropout: float
    only_repaints: bool = False  # it has no tokens to hide
    nouns_from_attention: bool
    records_training_images: bool
    prompt: str | None = None
    prompt_name: str | None = None
    reverses_safely: bool = False
    family: str | None = None
    revision: str | None = None
    precision: str
    processor_options: dict[str, Any] = {}


class ListenerInfo(_Info):
    name: str
    fingerprint: str
    style: str | None
    frames: int = 0  # the `FRAMES_VERSION` that took frames away; with 0 it heard whole answers
    judges_itself: bool | None
    prompt_name: str | None = None
    precision: str | None = None  # the listener `exact` has none
    speaker_fingerprint: str | None
    counted_end_token: bool = Field(default=False, exclude=True)  # though it was prompted


class SettingsInfo(_Info):
    methods: list[str]
    style: str | None
    protocol: str
    max_new_tokens: int
    decoding: dict[str, Any]  # its `name`, and then its options: None for one that does not apply
    layers: list[int] | None
    relative_maps: bool
    faithfulness: bool
    region_controls: int
    seed: int | None
    expressions: str  # generated or references
    absence: str | None = None  # as it was asked for
    coalitions: int | None = None

    @property
    def decoding_name(self) -> str:
        return self.decoding["name"]

    @property
    def decoding_values(self) -> dict[str, Any]:
        """The name, and the options that apply."""
        return {key: value for key, value in self.decoding.items() if value is not None}

    @property
    def sampling_seed(self) -> int | None:
        """The seed, where it changes the expressions."""
        return self.seed if self.decoding_name == "sample" else None


class ConditionInfo(_Info):
    """The fields of a `jobs.conditions.Condition`."""

    name: str
    hide: list[str]
    noise: list[tuple[str, int | float]]
    blur: list[tuple[str, int | float]] = []
    occlude: list[tuple[str, int | float]] = []
    changes: dict[str, Any]
    sweep: tuple[str, str, int | float] | None
    prompt: str | None = None  # its text, since a file may change


class ParserInfo(_Info):
    name: str
    version: str | None  # None if spaCy's model was missing
    language: str | None
    roles: int  # the `ROLES_VERSION` that tagged the words

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}" if self.version else "none"


class SplitInfo(_Info):
    referents: int
    signature: str | None  # of its scores, if it was scored
    notes: list[str]


class PartitionInfo(_Info):
    """Its size, and the side of its one square grid, where those are the same for all referents."""

    name: str
    size: int | None
    grid: int | None


class OtherOrderInfo(_Info):
    """What differs when the prompt's pictures are the other way round."""

    model: ModelInfo
    splits: dict[str, SplitInfo]


class RunInfo(_Info):
    dataset: str
    data: str  # its fingerprint
    source: dict[str, Any]  # as `recorded_source` gives it
    model: ModelInfo
    has_orders: bool  # the prompt's pictures could stand in another order
    other_order: OtherOrderInfo | None
    reversed_blindly: bool  # that order's prompt was made by swapping sentences
    listener: ListenerInfo | None
    settings: SettingsInfo
    conditions: list[ConditionInfo] = Field(
        validation_alias="interventions", serialization_alias="interventions"
    )
    object_effects: bool
    columns: dict[str, str]  # the user's: each title, with its name in referents.parquet
    parser: ParserInfo
    gallery: bool
    versions: dict[str, str]
    language: str | None  # None if there was too little text to tell
    needs_distractors: str | None = None  # the decodings that do
    without_distractors: int = 0  # how many referents those decodings could not serve
    splits: dict[str, SplitInfo]
    layout: list[PartitionInfo]
    # A run of nothing but boxes, whose absence is the model's default, has none of these four.
    kinds: dict[str, int] = {}  # how many items are of each
    item_prompts: list[str] = []  # the templates that they got
    absences: dict[str, int] = {}  # how many items' Shapley values are by each way
    featured: list[str] = []  # of the items' own partitions, those for layers and heads
    check: dict[str, Any] | None = None  # under --check, as `refexp check --json` gives it
    processes: int
    is_other_order: bool = Field(default=False, exclude=True)
    records_pixels: bool = Field(default=True, exclude=True)  # as each referent's `image_digest`

    @property
    def partitions(self) -> tuple[str, ...]:
        return tuple(partition.name for partition in self.layout)

    @property
    def has_paper_partitions(self) -> bool:
        """Else a partition's name is the user's, and means nothing to us."""
        return self.kinds.keys() <= {*PAPER_KINDS}

    @property
    def has_questions(self) -> bool:
        return not self.kinds.keys().isdisjoint(ASKED_KINDS)

    @property
    def has_only_questions(self) -> bool:
        return self.has_questions and self.kinds.keys() <= {*ASKED_KINDS}

    @property
    def is_generated(self) -> bool:
        """Else the dataset's sentences were analysed."""
        return self.settings.expressions == "generated"

    @property
    def has_roles(self) -> bool:
        """Whether a parser for their language tagged the run's words."""
        return bool(self.parser.version) and self.language in (None, self.parser.language)

    @property
    def is_own_listener(self) -> bool:
        return bool(self.listener and self.listener.judges_itself)

    def in_other_order(self) -> "RunInfo":
        assert self.other_order
        changes = {"other_order": None, "is_other_order": True, "check": None}
        return self.model_copy(update=dict(self.other_order) | changes)

    def with_short_names(self) -> "RunInfo":
        """With no path in any name or note, since reports are passed on. `source` stays."""
        short = self.model_copy(deep=True)
        orders: list[RunInfo | OtherOrderInfo] = [short, *filter(None, [short.other_order])]
        for order in orders:
            order.model.name = short_name(order.model.name)
            for split in order.splits.values():
                split.notes = [*map(text_without_folders, split.notes)]
        short.parser.name = short_name(short.parser.name)
        if short.listener:
            short.listener.name = short_name(short.listener.name)
        if reranker := short.settings.decoding.get("rerank_listener"):
            short.settings.decoding["rerank_listener"] = short_name(reranker)
        _shorten_prompts(short.conditions)
        return short


def _shorten_prompts(conditions: list[ConditionInfo]) -> None:
    """Files of one name in different folders are numbered, so that their conditions stay apart."""
    given = [condition.changes.get("prompt") or "" for condition in conditions]
    names = {prompt: prompt if "{" in prompt else short_name(prompt) for prompt in given}
    for condition, prompt in zip(conditions, given, strict=True):
        if (name := names[prompt]) == prompt:
            continue
        alike = [other for other in names if names[other] == name]
        name += f" ({1 + alike.index(prompt)})" * (len(alike) > 1)
        condition.changes["prompt"] = name
        condition.name = condition.name.replace(prompt, name)
        if condition.sweep:
            fixed, option, value = condition.sweep
            condition.sweep = fixed.replace(prompt, name), option, value


def portable_path(folder: Path, path: Path) -> str | None:
    """`path` relative to `folder`, unless that would spell out all of it or the home directory."""
    folder, path, home = folder.resolve(), path.resolve(), Path.home().resolve()
    meeting = next((above for above in folder.parents if path.is_relative_to(above)), None)
    if meeting is None or meeting == meeting.parent:
        return None
    if meeting in home.parents and path.is_relative_to(home):
        return None
    return Path(os.path.relpath(path, folder)).as_posix()


def recorded_source(spec: DataSpec, folder: Path) -> dict[str, Any]:
    """The data options as the summary in `folder` keeps them, with paths relative to it."""

    def recorded(given: str) -> str | None:
        path = as_stored(given)
        return portable_path(folder, path) if path.exists() else short_name(given)

    options = asdict(spec)
    for name in SOURCE_PATHS:
        if options[name] is not None:
            options[name] = recorded(str(options[name]))
    options["partitions"] = with_mask_paths(spec.partitions, lambda m: recorded(m) or short_name(m))
    return {name: value for name, value in options.items() if value or name not in ASKING}
