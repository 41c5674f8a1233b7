"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from modeling_reg.model.errors import InputError

DATA = "Data"
Data = Annotated[
    str,
    typer.Option("--data", help="A folder, table, zip, Hub id or 'scenes'.", rich_help_panel=DATA),
]
Name = Annotated[
    str | None,
    typer.Option("--name", help="Dataset within the source, e.g. refcoco+.", rich_help_panel=DATA),
]
Splits = Annotated[
    list[str] | None,
    typer.Option(
        "--split", help="Repeatable. Default: the test splits, else val.", rich_help_panel=DATA
    ),
]
Images = Annotated[
    Path | None,
    typer.Option("--images", help="Folder or zip that holds the images.", rich_help_panel=DATA),
]
SplitBy = Annotated[
    str | None,
    typer.Option("--split-by", help="unc, google or umd (official layout).", rich_help_panel=DATA),
]
BoxFormat = Annotated[
    str | None,
    typer.Option(
        "--box-format",
        help="xywh, xyxy or cxcywh; add -norm for fractions of the image.",
        rich_help_panel=DATA,
    ),
]
SkipBad = Annotated[
    bool,
    typer.Option("--skip-bad", help="List bad rows and leave them out.", rich_help_panel=DATA),
]
Limit = Annotated[
    int | None,
    typer.Option("--limit", min=1, help="Only the first N of each split.", rich_help_panel=DATA),
]

Model = Annotated[
    str | None, typer.Option("--model", help="Folder or Hub id. Default: the bundled model.")
]
Listener = Annotated[
    str | None,
    typer.Option(
        "--listener",
        help="A checkpoint that picks the object which an expression means; 'exact' for scenes.",
    ),
]
Style = Annotated[
    str | None,
    typer.Option("--style", help="Wording of one of the model's training sets, e.g. refcoco+."),
]
Device = Annotated[
    str | None, typer.Option("--device", help="cuda, cuda:N, mps or cpu. Default: the best found.")
]
Protocol = Annotated[
    Literal["default", "original"],
    typer.Option("--protocol", help="'original' follows the authors' code instead of their text."),
]
Language = Annotated[
    str | None,
    typer.Option("--language", help="Of the sentences, e.g. de. Default: told from the text."),
]
BatchSize = Annotated[int, typer.Option("--batch-size", min=1, help="Referents at a time.")]
MaxNewTokens = Annotated[
    int, typer.Option("--max-new-tokens", min=1, help="Longest expression, in tokens.")
]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Seed of everything random.")]
Layers = Annotated[
    str | None,
    typer.Option("--layers", help="Layers to average, counted from 0, e.g. 0,1. Default: all."),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", help="A Python file of yours that registers a partition."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]

DECODING = "Decoding"
DecodingName = Annotated[
    Literal["greedy", "beam", "sample", "es", "rsa", "rerank"],
    typer.Option(
        "--decoding",
        help="es, rsa and rerank steer away from distractors.",
        rich_help_panel=DECODING,
    ),
]
NumBeams = Annotated[
    int | None,
    typer.Option(
        "--num-beams", min=1, help="Beams, or candidates to rerank.", rich_help_panel=DECODING
    ),
]
Lambda = Annotated[
    float | None,
    typer.Option(
        "--lambda",
        min=0,
        max=1,
        help="es and rerank: 1 ignores distractors.",
        rich_help_panel=DECODING,
    ),
]
Rationality = Annotated[
    float | None,
    typer.Option(
        "--rationality", min=0, help="rsa: 0 ignores distractors.", rich_help_panel=DECODING
    ),
]
Plausibility = Annotated[
    float | None,
    typer.Option(
        "--plausibility",
        min=0,
        max=1,
        help="es and rsa: rule out words below this fraction of the likeliest one's probability.",
        rich_help_panel=DECODING,
    ),
]


def parse_layers(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise InputError(f"--layers {text}: give whole numbers and commas, e.g. 0,1.") from None
