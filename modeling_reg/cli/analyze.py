"""`refexp analyze`: generate, score, attribute, and write the report."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from modeling_reg.cli import options
from modeling_reg.cli.report import REPORT, WordClasses
from modeling_reg.model.errors import InputError

ANALYSIS = "Analysis"
Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        help="Repeatable: attention (default), norm, rollout, alti, value-zeroing, shapley or all.",
        rich_help_panel=ANALYSIS,
    ),
]
Expressions = Annotated[
    Literal["generated", "references"],
    typer.Option(
        "--expressions",
        help="'references' analyses the dataset's sentences under the model.",
        rich_help_panel=ANALYSIS,
    ),
]
Hide = Annotated[
    list[str] | None,
    typer.Option(
        "--hide", help="Repeatable. Run again with this partition hidden.", rich_help_panel=ANALYSIS
    ),
]
Noise = Annotated[
    list[str] | None,
    typer.Option(
        "--noise",
        help="Repeatable. Run again with noise on a view, e.g. target=0.25,0.5.",
        rich_help_panel=ANALYSIS,
    ),
]
SpacyModel = Annotated[
    str,
    typer.Option("--spacy-model", help="The parser that finds nouns.", rich_help_panel=ANALYSIS),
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
    data: options.Data,
    output: Annotated[Path, typer.Option("--output", help="The folder to write.")],
    name: options.Name = None,
    split: options.Splits = None,
    images: options.Images = None,
    split_by: options.SplitBy = None,
    box_format: options.BoxFormat = None,
    skip_bad: options.SkipBad = False,
    limit: options.Limit = None,
    model: options.Model = None,
    style: options.Style = None,
    listener: options.Listener = None,
    protocol: options.Protocol = "default",
    method: Methods = None,
    layers: options.Layers = None,
    expressions: Expressions = "generated",
    hide: Hide = None,
    noise: Noise = None,
    spacy_model: SpacyModel = "en_core_web_sm",
    language: options.Language = None,
    end_token: EndToken = True,
    word_classes: WordClasses = None,
    meteor: Meteor = True,
    gallery: Gallery = None,
    no_images: NoImages = False,
    decoding: options.DecodingName = "greedy",
    num_beams: options.NumBeams = None,
    lam: options.Lambda = None,
    rationality: options.Rationality = None,
    plausibility: options.Plausibility = None,
    max_new_tokens: options.MaxNewTokens = 20,
    batch_size: options.BatchSize = 16,
    device: options.Device = None,
    seed: options.Seed = 0,
    plugin: options.Plugins = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Generate, score and attribute a dataset, and write the report. Rerun it to continue."""
    if gallery and no_images:
        raise InputError("--gallery asks for pictures and --no-images for none. Give one of them.")
    if expressions == "references" and decoding != "greedy":
        raise InputError("--expressions references generates nothing. Leave out --decoding.")

    from dataset_scripts.spec import DataSpec
    from modeling_reg.analysis.folder import View
    from modeling_reg.analysis.word_classes import read_word_classes
    from modeling_reg.attribution.result import METHOD_NAMES
    from modeling_reg.decoding.settings import Decoding
    from modeling_reg.describer import Settings
    from modeling_reg.metrics.language import checked_language
    from modeling_reg.runs.analyze import Analysis, analyze
    from modeling_reg.runs.analyze_batch import parse_interventions

    methods = [m for own in _listed(method) for m in (METHOD_NAMES if own == "all" else [own])]
    chosen = options.parse_layers(layers)
    job = Analysis(
        DataSpec(data, name, tuple(split or ()), images, split_by, box_format, skip_bad, limit),
        output,
        Settings(
            methods=tuple(dict.fromkeys(methods)) or ("attention",),
            style=style,
            protocol=protocol,
            max_new_tokens=max_new_tokens,
            decoding=Decoding(decoding, num_beams, lam, rationality, plausibility),
            layers=tuple(sorted(set(chosen))) if chosen else None,
            seed=seed,
        ),
        model=model,
        listener=listener,
        expressions=expressions,
        interventions=parse_interventions(hide or (), noise or ()),
        view=View(None, end_token, read_word_classes(word_classes) if word_classes else {}),
        gallery=() if no_images else tuple(_listed(gallery)) or None,
        spacy_model=spacy_model,
        language=checked_language(language),
        meteor=meteor,
        plugins=plugin or (),
        device=device,
        batch_size=batch_size,
        overwrite=overwrite,
    )
    analyze(job)


def _listed(values: list[str] | None) -> list[str]:
    """An option may be repeated, or hold several values with commas."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]
