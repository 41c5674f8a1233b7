"""`refexp generate`: an expression for every box of a dataset."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from modeling_reg.cli import options


def command(
    data: options.Data,
    output: Annotated[Path, typer.Option("--output", help="The file to write.")],
    name: options.Name = None,
    split: options.Splits = None,
    images: options.Images = None,
    split_by: options.SplitBy = None,
    box_format: options.BoxFormat = None,
    skip_bad: options.SkipBad = False,
    limit: options.Limit = None,
    output_format: Annotated[
        Literal["jsonl", "refer"],
        typer.Option("--format", help="A JSON row a line, or the prediction JSON of refer."),
    ] = "jsonl",
    model: options.Model = None,
    style: options.Style = None,
    listener: options.Listener = None,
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
    """Describe every box of a dataset. Run it again to continue after an interruption."""
    from dataset_scripts.spec import DataSpec
    from modeling_reg.decoding.settings import Decoding
    from modeling_reg.describer import Settings
    from modeling_reg.runs.generate import generate_file

    generate_file(
        DataSpec(data, name, tuple(split or ()), images, split_by, box_format, skip_bad, limit),
        output,
        Settings(
            methods=(),
            style=style,
            max_new_tokens=max_new_tokens,
            decoding=Decoding(decoding, num_beams, lam, rationality, plausibility),
            seed=seed,
        ),
        model=model,
        listener=listener,
        device=device,
        batch_size=batch_size,
        output_format=output_format,
        plugins=plugin or (),
        overwrite=overwrite,
    )
