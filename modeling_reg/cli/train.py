import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from modeling_reg.cli import options as shared
from modeling_reg.model.errors import InputError

MODEL, OPTIMISER, OBJECTIVE, MACHINE = "Model", "Optimiser", "Objective", "Machine"


def _option(panel: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel=panel, show_default=False)


# fmt: off
def command(
    output: Annotated[Path | None, typer.Option(help="Folder for the best epoch and the logs.")] = None,
    config: Annotated[Path | None, typer.Option(help="YAML file of options; flags win.")] = None,
    resume: Annotated[bool | None, typer.Option("--resume", help="Go on with a finished run too.")] = None,
    overwrite: Annotated[bool | None, typer.Option("--overwrite", help="Replace an earlier run.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of everything random. Default: 0.")] = None,
    protocol: Annotated[Literal["default", "original"] | None, typer.Option(help="'original' follows the authors' code.")] = None,

    data: Annotated[list[str] | None, _option(shared.DATA, "A folder, table, zip, Hub id or 'scenes'. Repeatable.")] = None,
    name: Annotated[list[str] | None, _option(shared.DATA, "Dataset within the source, e.g. refcoco+. Repeatable.")] = None,
    split: Annotated[list[str] | None, _option(shared.DATA, "Splits to train on. Default: train.")] = None,
    images: shared.Images = None,
    split_by: shared.SplitBy = None,
    box_format: shared.BoxFormat = None,
    skip_bad: Annotated[bool | None, _option(shared.DATA, "List bad rows and leave them out.", "--skip-bad")] = None,
    limit: shared.Limit = None,

    preset: Annotated[Literal["paper", "small", "tiny"] | None, _option(MODEL, "Shape and training values. Default: small.")] = None,
    start_from: Annotated[str | None, _option(MODEL, "Fine-tune a folder, a Hub id or 'bundled'.", "--from")] = None,
    backbone: Annotated[str | None, _option(MODEL, "timm/NAME, a DINOv2 Hub id, or conv.")] = None,
    pretrained: Annotated[bool | None, _option(MODEL, "Fetch the backbone's weights.", "--pretrained/--no-pretrained")] = None,
    freeze_backbone: Annotated[bool | None, _option(MODEL, "A frozen backbone's features are cached.", "--freeze-backbone/--train-backbone")] = None,
    image_size: Annotated[int | None, _option(MODEL, "Side of each view, in pixels.")] = None,
    grid_size: Annotated[int | None, _option(MODEL, "Side of each view, in tokens.")] = None,
    partitions: Annotated[str | None, _option(MODEL, "E.g. target,location. Default: target,location,context.")] = None,
    layerwise_connections: Annotated[bool | None, _option(MODEL, "Decoder layer i reads encoder layer i.", "--layerwise-connections")] = None,
    dropout: Annotated[float | None, _option(MODEL, "Of states, attention weights and features alike.")] = None,
    min_word_count: Annotated[int | None, _option(MODEL, "Rarer words stay out of the vocabulary.")] = None,
    set_: Annotated[list[str] | None, _option(MODEL, "Any field of RegConfig, as NAME=VALUE. Repeatable.", "--set")] = None,
    plugin: shared.Plugins = None,

    epochs: Annotated[int | None, _option(OPTIMISER, "At most this many.")] = None,
    max_steps: Annotated[int | None, _option(OPTIMISER, "Validate and stop after this many steps.")] = None,
    patience: Annotated[int | None, _option(OPTIMISER, "Stop when worse than this many epochs before; 0: never.")] = None,
    batch_size: Annotated[int | None, _option(OPTIMISER, "Sentences per step, over all processes together.")] = None,
    gradient_accumulation: Annotated[int | None, _option(OPTIMISER, "Split each step into this many passes, to save memory.")] = None,
    learning_rate: Annotated[float | None, _option(OPTIMISER, "Of all but the backbone.", "--learning-rate", "--lr")] = None,
    backbone_learning_rate: Annotated[float | None, _option(OPTIMISER, "Of the backbone.")] = None,
    weight_decay: Annotated[float | None, _option(OPTIMISER, "AdamW's.")] = None,
    warmup_epochs: Annotated[float | None, _option(OPTIMISER, "Length of the linear warm-up.")] = None,
    lr_drop_epoch: Annotated[int | None, _option(OPTIMISER, "After it the rates fall to a tenth.")] = None,
    max_grad_norm: Annotated[float | None, _option(OPTIMISER, "Gradients are clipped to this norm.")] = None,
    average_decay: Annotated[float | None, _option(OPTIMISER, "Save a moving average of the weights; 0: don't.")] = None,

    objective: Annotated[Literal["ce", "mmi", "scst"] | None, _option(OBJECTIVE, "Cross-entropy; or with --from, a margin or CIDEr.")] = None,
    ce_weight: Annotated[float | None, _option(OBJECTIVE, "Weight of the cross-entropy. Default: 1, under scst 0.")] = None,
    margin: Annotated[float | None, _option(OBJECTIVE, "mmi: in log-probability.")] = None,
    mmi_weight: Annotated[float | None, _option(OBJECTIVE, "mmi: weight of the margin's loss.")] = None,
    samples: Annotated[int | None, _option(OBJECTIVE, "scst: expressions drawn per referent.")] = None,
    scst_baseline: Annotated[Literal["greedy", "samples"] | None, _option(OBJECTIVE, "scst: the greedy expression, or the other samples.")] = None,
    label_smoothing: Annotated[float | None, _option(OBJECTIVE, "From 0 to 1.")] = None,
    partition_dropout: Annotated[float | None, _option(OBJECTIVE, "Share of referents with partitions hidden.")] = None,
    token_dropout: Annotated[float | None, _option(OBJECTIVE, "Share of visual tokens hidden.")] = None,
    colour_jitter: Annotated[bool | None, _option(OBJECTIVE, "The authors' augmentation.", "--colour-jitter/--no-colour-jitter")] = None,

    device: shared.Device = None,
    mixed_precision: Annotated[Literal["auto", "no", "bf16", "fp16"] | None, _option(MACHINE, "auto: on CUDA. bf16: also on CPUs that have it.")] = None,
    compile: Annotated[bool | None, _option(MACHINE, "torch.compile the encoder.", "--compile")] = None,
    workers: Annotated[int | None, _option(MACHINE, "Threads that load images beside the model.")] = None,
    cache_features: Annotated[bool | None, _option(MACHINE, "Keep a frozen backbone's features on disk.", "--cache-features/--no-cache-features")] = None,
    cache_dir: Annotated[Path | None, _option(MACHINE, "Where those features go.")] = None,
    save_every: Annotated[float | None, _option(MACHINE, "Seconds between saves within an epoch.")] = None,
) -> None:
# fmt: on
    """Train a model. Options that are not given take the preset's values."""
    flags = {name: value for name, value in locals().items() if value not in (None, [])}
    flags.pop("config", None)
    flags["model"] = _parse_pairs(flags.pop("set_", ()))

    from modeling_reg.training.options import read_options

    options = read_options(config, flags)

    from modeling_reg.training.run import train

    best = train(options).best or {}
    logging.getLogger(__name__).info(f"{options.output} holds epoch {best['epoch']}, the best.")


def _parse_pairs(pairs: list[str]) -> dict[str, Any]:
    from dataset_scripts.limits import load_yaml

    changes = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set {pair}: write NAME=VALUE, e.g. hidden_size=128.")
        changes[name] = load_yaml(value, f"--set {name}")
    return changes
