"""`refexp analyze`: generate, score, attribute, and write the report."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from dataset_scripts.options import Option
from modeling_reg.attribution.methods import ALL, METHODS
from modeling_reg.cli.options import Flags, Language
from modeling_reg.cli.report import REPORT, WordClasses
from modeling_reg.model.errors import InputError
from modeling_reg.runs.options import JobOptions
from modeling_reg.settings import READOUT, Settings, parse_names
from modeling_reg.speakers.options import PANEL

Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        help=f"Repeatable: {', '.join(METHODS)} or {ALL}. Default: {Settings.methods[0]}.",
        rich_help_panel=READOUT,
    ),
]
Expressions = Annotated[
    Literal["generated", "references"],
    typer.Option(
        "--expressions",
        help="'references' analyses the dataset's sentences under the model.",
        rich_help_panel=READOUT,
    ),
]
Hide = Annotated[
    list[str] | None,
    typer.Option(
        "--hide", help="Repeatable. Run again with this partition hidden.", rich_help_panel=READOUT
    ),
]
Noise = Annotated[
    list[str] | None,
    typer.Option(
        "--noise",
        help="Repeatable. Run again with noise on a view, e.g. target=0.25,0.5.",
        rich_help_panel=READOUT,
    ),
]
ReversedPrompt = Annotated[
    str | None,
    Option("The other order. Default: --prompt with pictures and labels swapped.", panel=PANEL),
]
OneOrder = Annotated[bool, Option("Skip the other order of the pictures.", panel=PANEL)]
SpacyModel = Annotated[
    str,
    typer.Option("--spacy-model", help="The parser that finds nouns.", rich_help_panel=READOUT),
]
EndToken = Annotated[
    bool, typer.Option(help="Count the end token as a word.", rich_help_panel=REPORT)
]
Meteor = Annotated[bool, typer.Option(help="METEOR needs Java.", rich_help_panel=REPORT)]
Gallery = Annotated[
    list[str] | None,
    typer.Option(
        "--gallery",
        help="The ref_ids to show, e.g. 25,31. Default: twelve spread over the data.",
        rich_help_panel=REPORT,
    ),
]
NoImages = Annotated[
    bool,
    typer.Option(
        "--no-images", help="No gallery: the output holds no photograph.", rich_help_panel=REPORT
    ),
]


def command(
    output: Annotated[Path, typer.Option("--output", help="The folder to write.")],
    options: JobOptions,
    settings: Annotated[Settings, Flags(Settings, without=("hide", "noise"))],
    method: Methods = None,
    expressions: Expressions = "generated",
    hide: Hide = None,
    noise: Noise = None,
    reversed_prompt: ReversedPrompt = None,
    one_order: OneOrder = False,
    spacy_model: SpacyModel = "en_core_web_sm",
    language: Language = None,
    end_token: EndToken = True,
    word_classes: WordClasses = None,
    meteor: Meteor = True,
    gallery: Gallery = None,
    no_images: NoImages = False,
) -> None:
    """Generate, score and attribute a dataset, and write the report. Rerun it to continue."""
    if gallery and no_images:
        raise InputError("--gallery asks for pictures and --no-images for none. Give one of them.")
    if reversed_prompt and one_order:
        raise InputError("--reversed-prompt gives an order that --one-order skips. Give one.")
    if expressions == "references" and settings.decoding.name != "greedy":
        raise InputError("--expressions references generates nothing. Leave out --decoding.")

    from modeling_reg.analysis.folder import View
    from modeling_reg.analysis.word_classes import read_word_classes
    from modeling_reg.metrics.language import checked_language
    from modeling_reg.runs.analyze import Analysis, analyze
    from modeling_reg.runs.analyze_batch import parse_interventions

    analysis = Analysis(
        options,
        output,
        replace(settings, methods=_listed(method) or settings.methods),
        expressions=expressions,
        interventions=parse_interventions(hide or (), noise or ()),
        view=View(None, end_token, read_word_classes(word_classes) if word_classes else {}),
        gallery=() if no_images else _listed(gallery) or None,
        spacy_model=spacy_model,
        language=checked_language(language),
        meteor=meteor,
        reversed_prompt=reversed_prompt,
        one_order=one_order,
    )
    analyze(analysis)


def _listed(texts: list[str] | None) -> tuple[str, ...]:
    return tuple(filter(None, parse_names(texts or ())))
