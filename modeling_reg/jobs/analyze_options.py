"""What `analyze` takes besides data, model and settings, as flags or keywords. Needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import SkipValidation

from modeling_reg.attribution.methods import ALL, BOTH, MEASURES, METHODS, method_named
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option, check_options
from modeling_reg.core.outputs import refuse_existing
from modeling_reg.inference.settings import READOUT, Settings, parse_names
from modeling_reg.jobs.conditions import parse_conditions
from modeling_reg.jobs.options import JobOptions, Language
from modeling_reg.speakers.options import PANEL

REPORT, CONDITIONS = "Report", "Conditions"
Texts = tuple[str, ...]
WordClasses = Annotated[
    Path | None,
    Option("YAML or JSON file of your own classes, each a name and a list of words.", panel=REPORT),
    SkipValidation,  # from Python, also those classes themselves
]
By = Annotated[
    Texts,
    Option(
        "Repeatable. Split the statistics by a column of your table, or by category, split, "
        "box-size, distractors, word-position or word-class.",
        panel=REPORT,
    ),
]
_METHODS = f"Repeatable: {', '.join(METHODS)} or {ALL}. Default: {BOTH}, which is {' beside '.join(MEASURES)}. For a vision-language model, {ALL} leaves out the slow gradient."


# fmt: off
@dataclass(frozen=True)
class AnalyzeOptions:
    method: Annotated[Texts, Option(_METHODS, panel=READOUT)] = ()
    expressions: Annotated[Literal["generated", "references"], Option("'references' analyses the dataset's sentences under the model.", panel=READOUT, example="generated or references")] = "generated"
    object_effects: Annotated[bool, Option("Repaint each of a picture's other objects, and measure its effect.", "--object-effects", READOUT)] = False
    spacy_model: Annotated[str, Option("The parser that finds nouns.", panel=READOUT)] = "en_core_web_sm"
    language: Language = None

    hide: Annotated[Texts, Option("Repeatable. Run again with this partition hidden.", panel=CONDITIONS)] = ()
    noise: Annotated[Texts, Option("Repeatable. Run again with noise on a view, e.g. target=0.25,0.5.", panel=CONDITIONS)] = ()
    condition: Annotated[Texts, Option("Repeatable. Run again with another decoding, style or prompt, e.g. 'decoding=es lambda=0.3,0.5'.", panel=CONDITIONS), SkipValidation] = ()
    reversed_prompt: Annotated[str | None, Option("The other order. Default: --prompt with pictures and labels swapped.", panel=PANEL)] = None
    one_order: Annotated[bool, Option("Skip the other order of the pictures.", panel=PANEL)] = False

    by: By = ()
    end_token: Annotated[bool, Option("Count the end token as a word. A prompted model's never counts.", "--end-token/--no-end-token", REPORT)] = True
    word_classes: WordClasses = None
    meteor: Annotated[bool, Option("METEOR needs Java.", "--meteor/--no-meteor", REPORT)] = True
    gallery: Annotated[Texts, Option("The ref_ids to show, e.g. 25,31. Default: twelve spread over the data.", panel=REPORT)] = ()
    no_images: Annotated[bool, Option("No gallery: the output holds no photograph.", panel=REPORT)] = False

    def __post_init__(self) -> None:
        check_options(self)
        if self.gallery and self.no_images:
            raise InputError("--gallery asks for pictures and --no-images for none. Give one of them.")
        if self.reversed_prompt and self.one_order:
            raise InputError("--reversed-prompt gives an order that --one-order skips. Give one.")
# fmt: on


def run_analysis(
    job: JobOptions, output: Path, settings: Settings, own: AnalyzeOptions
) -> dict[str, Any] | None:
    """The summary, on the main process. What can be refused without torch is refused first."""
    interventions = parse_conditions(own.hide, own.noise, own.condition)
    settings = replace(settings, methods=_listed(own.method) or settings.methods)
    for intervention in interventions:
        intervention.applied_to(settings)
    chooses = settings.decoding.name != "greedy" or any(i.chooses_words for i in interventions)
    if own.expressions == "references" and chooses:
        raise InputError("--expressions references generates nothing. Leave out --decoding.")
    if job.data.streaming and settings.protocol == "original":
        raise InputError("--protocol original needs the whole split. Leave out --streaming.")

    for name in settings.methods:
        if name not in (ALL, BOTH):
            method_named(name)

    from modeling_reg.analysis.folder import View
    from modeling_reg.analysis.word_classes import checked_classes, read_word_classes
    from modeling_reg.report.ownership import analysis_files
    from modeling_reg.text.language import checked_language

    refuse_existing(output, job.overwrite, analysis_files)
    if isinstance(own.word_classes, Mapping):
        classes = checked_classes(dict(own.word_classes), "word_classes")
    else:
        classes = read_word_classes(Path(own.word_classes)) if own.word_classes else {}
    language = checked_language(own.language)

    from modeling_reg.jobs.analyze import Analysis, analyze

    analysis = Analysis(
        job,
        output,
        settings,
        expressions=own.expressions,
        interventions=interventions,
        view=View(None, own.end_token, classes, own.by),
        gallery=() if own.no_images else _listed(own.gallery) or None,
        spacy_model=own.spacy_model,
        language=language,
        meteor=own.meteor,
        reversed_prompt=own.reversed_prompt,
        one_order=own.one_order,
        object_effects=own.object_effects,
    )
    return analyze(analysis)


def _listed(texts: Texts) -> Texts:
    return tuple(filter(None, parse_names(texts)))
