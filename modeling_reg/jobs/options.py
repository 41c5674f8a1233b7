"""The options of `generate`, `analyze`, `score` and `check`. Needs no torch.

A command's options are one object, which refuses a mistake when it is made from flags or keywords.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import SkipValidation

from dataset_scripts.spec import ASKING, DATA, DataSpec
from modeling_reg.attribution.methods import ALL, BOTH, MEASURES, METHODS
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import check_file
from modeling_reg.core.options import Option, OptionGroup, Overwrite, as_list, check_options
from modeling_reg.core.outputs import refuse_existing, refuse_inputs, with_contents
from modeling_reg.inference.models import ListenerName, ModelOptions, RerankerName, check_reranking
from modeling_reg.inference.settings import READOUT, Protocol, Seed, Settings, parse_names
from modeling_reg.jobs.conditions import Condition, level_texts, parse_conditions
from modeling_reg.jobs.edits import Edit, edit_file
from modeling_reg.labelling.options import (
    FORMATS,
    FORMATS_HELP,
    DetectOptions,
    TrainerOptions,
    VerifyOptions,
)
from modeling_reg.partitions.painting import DEGRADATIONS
from modeling_reg.speakers.options import PANEL, ServerOptions, SpeakerOptions, processor_option
from modeling_reg.text.language import checked_language
from modeling_reg.text.word_lists import checked_classes, read_word_classes

REPORT, CONDITIONS = "Report", "Conditions"  # headings in --help
CASES = 100  # of a check

Inputs = Sequence[str | Path | None]
Texts = tuple[str, ...]
Language = Annotated[
    str | None, Option("The sentences' language, e.g. de. Default: told from the text.")
]
WordClasses = Annotated[
    Path | None,
    Option("YAML or JSON file of your own classes, each a name and a list of words.", panel=REPORT),
    SkipValidation,  # from Python, also those classes themselves
]
By = Annotated[
    Texts,
    Option(
        "Repeatable. Split the statistics by a column of your table, or by category, split, "
        "box-size, distractors, word-position, word-class, question, item-kind or naming.",
        panel=REPORT,
    ),
]
Pair = Annotated[
    str | None,
    Option(
        "A column of your table whose values tie rows together, such as one scene's versions. The "
        "parts of --by are compared within them.",
        panel=REPORT,
    ),
]
Curves = Annotated[
    Texts,
    Option(
        "Repeatable. A panel of a sweep's figure: a score, such as naming, or a share, such "
        "as head_nouns:share_context. Default: those two, the share under each measure.",
        panel=REPORT,
    ),
]


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """What `generate` and `analyze` share."""

    output: Annotated[Path, Option("The file or folder to write.")]
    data: DataSpec
    speaker: SpeakerOptions = field(default_factory=SpeakerOptions)
    listener: ListenerName = None
    batch_size: Annotated[int, Option("How many referents run at a time.", low=1)] = 16
    overwrite: Overwrite = False
    listener_prompt: Annotated[
        str | None, Option("The listener's prompt. Default: --prompt.", panel=PANEL)
    ] = None
    listener_processor_options: Annotated[
        Mapping[str, Any] | None,
        processor_option(
            "For the listener's processor. Default: --processor-option.",
            "--listener-processor-option",
        ),
    ] = None
    rerank_listener: RerankerName = None

    def __post_init__(self) -> None:
        check_options(self)
        self.models(self.speaker.device)
        self.data.check_exists()

    def models(self, device: str | None) -> ModelOptions:
        """On a process's own `device`. Listeners get the speaker's options, but for their own."""
        speaker = replace(self.speaker, device=device)

        def of_listener(name: str | None) -> SpeakerOptions | None:
            if name is None:
                return None
            return replace(
                speaker,
                model=name,
                in_memory=None,
                served=None,
                plugins=(),
                prompt=self.listener_prompt or speaker.prompt,
                processor_options=self.listener_processor_options or speaker.processor_options,
                revision=speaker.revision if speaker.model == name else None,
            )

        return ModelOptions(
            [speaker],
            of_listener(self.listener),
            of_listener(self.rerank_listener),
            prompts_listeners=bool(self.listener_prompt or self.listener_processor_options),
        )

    def inputs(self) -> Inputs:
        """What the options name, and an output must therefore not replace."""
        data, speaker = self.data, self.speaker
        return [
            data.source,
            data.images,
            *speaker.plugins,
            *filter(os.path.isfile, filter(None, (speaker.prompt, self.listener_prompt))),
            *with_contents(speaker.model, self.listener, self.rerank_listener),
        ]


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(JobOptions):
    settings: Annotated[
        Settings, OptionGroup(Settings, only=("style", "max_new_tokens", "decoding", "seed"))
    ] = field(default_factory=Settings)
    serving: ServerOptions = field(default_factory=ServerOptions)
    verifying: VerifyOptions = field(default_factory=VerifyOptions)
    detecting: DetectOptions = field(default_factory=DetectOptions)
    format: Annotated[
        str,
        Option(
            f"jsonl (a row a line), refer (its prediction JSON), or for a trainer: {FORMATS_HELP}. "
            "For a trainer, the default split is train.",
            choices=("jsonl", "refer", *FORMATS),
        ),
    ] = "jsonl"
    trainer: TrainerOptions = field(default_factory=TrainerOptions)

    def __post_init__(self) -> None:
        if self.serving.server:
            object.__setattr__(self, "speaker", replace(self.speaker, served=self.serving))
        super().__post_init__()
        self.trainer.check_format(self.format)
        if not (self.trainer.side_words or self.verifying.verify or self.format in FORMATS):
            raise InputError("--no-side-words is for --verify, or a trainer's --format. Add one.")
        if self.listener is not None and self.format == "refer":
            raise InputError("--format refer has no place for what --listener adds. Leave one out.")
        check_reranking(self.rerank_listener, self.speaking.decoding.name)
        if self.verifying.verify:
            object.__setattr__(self, "data", replace(self.data, all_objects=True))

    @cached_property
    def speaking(self) -> Settings:
        """The settings that the speaker runs under: no readout, and the decoding of --verify."""
        decoding = self.verifying.decoding(self.settings.decoding, bool(self.serving.server))
        return replace(self.settings, methods=(), decoding=decoding)


@dataclass(frozen=True, kw_only=True)
class AnalyzeOptions(JobOptions):
    output: Annotated[Path, Option("The folder to write.")]
    per_image: Annotated[
        int | None,
        Option("Only the first N referents of each picture, before --limit.", panel=DATA, low=1),
    ] = None
    settings: Annotated[Settings, OptionGroup(Settings, without=("hide", *DEGRADATIONS))] = field(
        default_factory=Settings
    )
    method: Annotated[
        Texts,
        Option(
            f"Repeatable: {', '.join(METHODS)} or {ALL}. Default: {BOTH}, which is "
            f"{' beside '.join(MEASURES)}. For a vision-language model, {ALL} leaves out the slow "
            "gradient.",
            panel=READOUT,
        ),
    ] = ()
    expressions: Annotated[
        Literal["generated", "references"],
        Option(
            "'references' analyses the dataset's sentences under the model.",
            panel=READOUT,
            example="generated or references",
        ),
    ] = "generated"
    object_effects: Annotated[
        bool,
        Option("Repaint each of a picture's other objects, and measure its effect.", panel=READOUT),
    ] = False
    check: Annotated[
        bool, Option("Run `refexp check` on this data too, for the report.", "--check", READOUT)
    ] = False
    spacy_model: Annotated[str, Option("The parser that finds nouns.", panel=READOUT)] = (
        "en_core_web_sm"
    )
    language: Language = None

    hide: Annotated[
        Texts,
        Option(
            "Repeatable. Run the items that have this partition again, with it hidden.",
            panel=CONDITIONS,
        ),
    ] = ()
    noise: Annotated[
        Texts,
        Option(
            "Repeatable. Run again with noise on a view or region, e.g. target=0.25,0.5.",
            panel=CONDITIONS,
        ),
    ] = ()
    blur: Annotated[
        Texts, Option("Repeatable. Run again with blur, e.g. target=0.5,1.", panel=CONDITIONS)
    ] = ()
    occlude: Annotated[
        Texts,
        Option("Repeatable. Run again with a share covered, e.g. target=0.5.", panel=CONDITIONS),
    ] = ()
    conditions: Annotated[
        Texts,
        Option(
            "Repeatable. Run again with another decoding, style, prompt, scene, place or edit, "
            "e.g. 'scene=own,foreign noise=target=0,0.5,1' or 'decoding=es lambda=0.3,0.5'.",
            "--condition",
            CONDITIONS,
        ),
        SkipValidation,  # from Python, also dicts
    ] = ()
    reversed_prompt: Annotated[
        str | None,
        Option("The other order. Default: --prompt with pictures and labels swapped.", panel=PANEL),
    ] = None
    one_order: Annotated[bool, Option("Skip the other order of the pictures.", panel=PANEL)] = False

    by: By = ()
    pair: Pair = None
    curve: Curves = ()
    end_token: Annotated[
        bool,
        Option(
            "Count the end token as a word. A prompted model's never counts.",
            "--end-token/--no-end-token",
            REPORT,
        ),
    ] = True
    word_classes: WordClasses = None
    meteor: Annotated[
        bool, Option("Compute METEOR, which needs Java.", "--meteor/--no-meteor", REPORT)
    ] = True
    gallery: Annotated[
        Texts,
        Option(
            "The ref_ids to show, e.g. 25,31. Default: twelve spread over the data.", panel=REPORT
        ),
    ] = ()
    no_images: Annotated[
        bool, Option("No gallery: the output holds no photograph.", panel=REPORT)
    ] = False

    # What `__post_init__` makes of the options above.
    all_conditions: tuple[Condition, ...] = field(init=False)  # of all flags under Conditions
    user_classes: dict[str, list[str]] = field(init=False)  # of --word-classes

    def __post_init__(self) -> None:
        def keep(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        # From Python, names in an inner list are hidden together, and levels may be a dict.
        keep("hide", [",".join(map(str, as_list(names))) for names in as_list(self.hide)])
        for kind in DEGRADATIONS:
            if isinstance(levels := getattr(self, kind), Mapping):
                keep(kind, level_texts(levels))
        super().__post_init__()
        if self.per_image and self.data.streaming:
            raise InputError("--per-image chooses from the whole split. Leave out --streaming.")
        if self.gallery and self.no_images:
            raise InputError(
                "--gallery asks for pictures and --no-images for none. Give one of them."
            )
        if self.reversed_prompt and self.one_order:
            raise InputError("--reversed-prompt gives an order that --one-order skips. Give one.")
        keep("gallery", listed_names(self.gallery))
        levels = {kind: getattr(self, kind) for kind in DEGRADATIONS}
        keep("all_conditions", parse_conditions(self.hide, levels, self.conditions))
        if methods := listed_names(self.method):
            keep("settings", replace(self.settings, methods=methods))
        self._check_settings()
        keep("user_classes", _word_classes(self.word_classes))
        keep("language", checked_language(self.language))

    def _check_settings(self) -> None:
        decodings = [settings.decoding.name for settings in (self.settings, *self.variants)]
        chooses = decodings[0] != "greedy" or any(c.chooses_words for c in self.all_conditions)
        if self.expressions == "references" and chooses:
            raise InputError("--expressions references generates nothing. Leave out --decoding.")
        if self.data.streaming and self.settings.protocol == "original":
            raise InputError("--protocol original needs the whole split. Leave out --streaming.")
        check_reranking(self.rerank_listener, *decodings)

    @property
    def variants(self) -> list[Settings]:
        """The settings under each condition."""
        return [condition.applied_to(self.settings) for condition in self.all_conditions]

    @property
    def read_data(self) -> DataSpec:
        """Under --per-image the whole splits are read, and the limit applies after it."""
        return replace(self.data, limit=None) if self.per_image else self.data

    @property
    def user_edits(self) -> list[Edit]:
        return [c.changes["edit"] for c in self.all_conditions if "edit" in c.changes]

    def inputs(self) -> Inputs:
        return [*super().inputs(), *map(edit_file, self.user_edits)]

    def check_output(self) -> None:
        from modeling_reg.analysis.folder import analysis_files

        refuse_existing(self.output, self.overwrite, analysis_files)
        refuse_inputs(self.output, self.inputs())


@dataclass(frozen=True)
class ScoreOptions:
    data: Annotated[DataSpec, OptionGroup(DataSpec, without=("streaming", *ASKING))]
    loading: Annotated[  # how the listener is loaded
        SpeakerOptions, OptionGroup(SpeakerOptions, without=("model", "plugins"))
    ] = field(default_factory=SpeakerOptions)
    protocol: Protocol = "default"
    baseline: Annotated[
        Path | None,
        Option("Other predictions to compare with, or 'blind': a floor learnt from train."),
    ] = None
    meteor: Annotated[
        bool, Option("Compute METEOR, which needs Java and starts slowly.", "--meteor/--no-meteor")
    ] = True
    listener: ListenerName = None
    clicks: Annotated[
        Path | None, Option("People's clicks, as `refexp review --blind` saved them.")
    ] = None
    seed: Seed = 0
    language: Language = None

    models: ModelOptions = field(init=False)

    def __post_init__(self) -> None:
        check_options(self)
        if self.clicks:
            check_file(self.clicks)
        if self.listener is None and replace(self.loading, device=None) != SpeakerOptions():
            raise InputError("The options that load a model need a --listener here. Add one.")
        listener = None if self.listener is None else replace(self.loading, model=self.listener)
        object.__setattr__(self, "models", ModelOptions(listener=listener))
        object.__setattr__(self, "language", checked_language(self.language))
        self.data.check_exists()
        if self.baseline_file:
            check_file(self.baseline_file)
        elif self.baseline and self.baseline.is_file():
            raise InputError(
                "--baseline blind is the blind baseline, but here it is also a file. For the file, "
                f"give {self.baseline.absolute()}; for the blind baseline, rename the file."
            )

    @property
    def baseline_file(self) -> Path | None:
        return None if self.baseline == Path("blind") else self.baseline


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    data: Annotated[DataSpec, OptionGroup(DataSpec, without=("limit", "streaming", *ASKING))]
    speaker: SpeakerOptions = field(default_factory=SpeakerOptions)
    method: Annotated[
        Texts,
        Option(
            f"Repeatable: {', '.join(METHODS)}. Default: all that the model has, but for those "
            "that are slow for a vision-language model.",
            panel=READOUT,
        ),
    ] = ()
    limit: Annotated[
        int | None,
        Option(f"How many cases. Default: {CASES}, or as many as a few minutes allow.", low=1),
    ] = None
    ask: Annotated[
        Literal["question", "box"] | None,
        Option(
            "Ask a question about the picture, or give one object as the box. Default: a "
            "question, for a vision-language model whose prompt takes one.",
            example="question or box",
        ),
    ] = None
    settings: Annotated[
        Settings, OptionGroup(Settings, only=("style", "layers", "absence", "seed"))
    ] = field(default_factory=Settings)

    def __post_init__(self) -> None:
        check_options(self)
        methods = listed_names(self.method) or (ALL,)
        object.__setattr__(self, "settings", replace(self.settings, methods=methods))
        ModelOptions([self.speaker])
        self.data.check_exists()


def listed_names(texts: Texts) -> Texts:
    return tuple(filter(None, parse_names(texts)))


def _word_classes(given: Any) -> dict[str, list[str]]:
    if isinstance(given, Mapping):
        return checked_classes(dict(given), "word_classes")
    return read_word_classes(Path(given)) if given else {}
