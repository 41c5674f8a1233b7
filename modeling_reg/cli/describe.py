"""`refexp describe`: a box's expression or a question's answer, and what each word depended on."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from dataset_scripts.schema import Referent
from dataset_scripts.spec import DATA, BoxFormat, DataSpec
from modeling_reg.attribution.focus import Focus
from modeling_reg.attribution.foil import check_methods
from modeling_reg.attribution.methods import spelled_out
from modeling_reg.cli.describe_items import ItemArguments
from modeling_reg.cli.options import Json
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option, OptionGroup, Overwrite
from modeling_reg.inference.models import (
    ListenerName,
    ModelOptions,
    RerankerName,
    check_reranking,
    load_models,
)
from modeling_reg.inference.settings import READOUT, MethodName, Settings
from modeling_reg.labelling.options import DetectOptions
from modeling_reg.listeners.base import Listener, verdict_keys
from modeling_reg.partitions.entries import SHORTHANDS
from modeling_reg.speakers.options import SpeakerOptions

if TYPE_CHECKING:
    from modeling_reg.attribution.result import Description

logger = logging.getLogger(__name__)


BATCH_SIZE = 8
OWN_OPTIONS = ("box_format", "question", "partitions")  # which also apply without --data


def describe_command(
    image: Annotated[
        str | None, typer.Argument(help="An image file, or an example: examples:coffee.")
    ] = None,
    further: Annotated[
        list[str] | None, typer.Argument(help="More pictures for the same --question.")
    ] = None,
    *,
    speaker: SpeakerOptions,
    settings: Annotated[Settings, OptionGroup(Settings, without=("protocol",))],
    detecting: DetectOptions,
    data: Annotated[dict[str, Any], OptionGroup(DataSpec, without=OWN_OPTIONS)],
    ref_id: Annotated[
        str | None, Option("The referent of --data to describe, in place of an image.", panel=DATA)
    ] = None,
    box: Annotated[
        list[str] | None,
        typer.Option(
            "--box",
            metavar="X,Y,W,H",
            help="Pixels from the top left. Repeatable; the boxes are each other's distractors. "
            "With --data, 'none' asks about the row's whole picture.",
        ),
    ] = None,
    distractor: Annotated[
        list[str] | None,
        typer.Option(
            "--distractor",
            metavar="X,Y,W,H",
            help="Repeatable. These, or 'none', are the distractors, and are not described.",
        ),
    ] = None,
    box_format: BoxFormat = None,
    question: Annotated[
        str | None,
        typer.Option("--question", help="Ask a vision-language model this. It needs no --box."),
    ] = None,
    partition: Annotated[
        list[str] | None,
        typer.Option(
            "--partition",
            metavar="NAME=WHAT",
            help="A box, a mask's file, an ann_id, text:WORDS of the question, or image:1 with or "
            f"without :REGION. Or, without a name, {SHORTHANDS}. Repeatable.",
        ),
    ] = None,
    expression: Annotated[
        list[str] | None,
        typer.Option("--expression", help="Score this text for every box instead. Repeatable."),
    ] = None,
    foil: Annotated[
        str | None,
        typer.Option(
            "--foil", help="Explain why the model did not say this word, or this whole text."
        ),
    ] = None,
    region: Annotated[
        list[str] | None,
        typer.Option(
            "--region",
            metavar="NAME=REGION",
            help="What a box, a mask's file or an example's ann_id does for each word. Repeatable.",
        ),
    ] = None,
    method: MethodName = Settings.methods[0],
    view: Annotated[
        str,
        Option(
            "Show one part: encoder, layer=N, head=N, per-token; e.g. layer=1,head=2.",
            panel=READOUT,
        ),
    ] = "",
    listener: ListenerName = None,
    rerank_listener: RerankerName = None,
    as_json: Json = False,
    figure: Annotated[
        Path | None, typer.Option("--figure", help="Also draw a .png, .pdf, .svg or .jpg file.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Describe a box or answer a question, and show what each word depended on."""
    from modeling_reg.core.outputs import atomic_file, refuse_existing, refuse_inputs, with_contents

    # Every mistake that can be found without torch is found before waiting for it.
    methods = spelled_out(method)
    check_reranking(rerank_listener, settings.decoding.name)
    asked = ModelOptions(
        [speaker], speaker.beside(listener or None), speaker.beside(rerank_listener)
    )
    focus = Focus.parse(view)
    settings = replace(settings, methods=(method,), head_maps=focus.head is not None)
    if foil is not None:
        check_methods(methods)
    arguments = ItemArguments(
        box or (), distractor or (), box_format, question, partition or (), region or (), detecting
    )
    if image is not None and not data and ref_id is None:
        items = arguments.in_pictures([image, *(further or ())])
    elif image is None and "source" in data and ref_id is not None:
        items = arguments.in_data(DataSpec(**data, box_format=box_format), ref_id)
    else:
        raise InputError("Give an image, such as examples:coffee, or else --data with --ref-id.")
    items.check(asked, settings)
    if figure:
        from modeling_reg.report.style import check_figure_path

        check_figure_path(figure)
        if not figure.is_dir():
            refuse_inputs(figure, [*items.files(), *speaker.plugins, *with_contents(speaker.model)])
        refuse_existing(figure, overwrite)

    if detecting.detect:
        items = items.detected(detecting, speaker.device)
        items.check(asked, settings)
    referents, regions, selection = items.referents, items.regions, items.selection

    from modeling_reg.inference.describer import Describer
    from modeling_reg.inference.requests import Request

    models = load_models(asked)
    judge = models.listener
    if selection:
        style = models.speaker.info.style_for(settings.style, selection.name)
        settings = replace(settings, style=style)
        judge = judge and judge.for_data(selection.name, selection.from_coco)
    describer, descriptions, extra_keys = Describer(models.speaker, models.reranker), [], []
    for start in range(0, len(referents), BATCH_SIZE):
        batch = referents[start : start + BATCH_SIZE]
        requests = [Request(row, expression or None, foil, regions or None) for row in batch]
        groups = describer.run(requests, settings)
        for referent, group in zip(batch, groups, strict=True):
            descriptions += group
            extra_keys += _extra_keys(referent, group, judge)
    if settings.caption():
        logger.info(f"Conditions: {settings.caption()}.")
    _show(descriptions, extra_keys, focus, as_json)
    if figure:
        from modeling_reg.report.description_figure import description_figure
        from modeling_reg.report.style import save_figure

        described = [referent for referent in referents for _ in expression or [""]]
        thumbnails = [
            describer.thumbnails(referent, description.layout, settings)
            for referent, description in zip(described, descriptions, strict=True)
        ]
        drawn = description_figure(descriptions, thumbnails, settings.caption(), focus)
        refuse_existing(figure, overwrite)  # something may have been put there meanwhile
        with atomic_file(figure) as scratch:
            save_figure(drawn, scratch)
        logger.info("Wrote %s", figure)


def _extra_keys(
    referent: Referent, group: list["Description"], listener: Listener | None
) -> list[dict[str, Any]]:
    detected = {}
    if "detector_score" in referent:
        score = referent["detector_score"]
        detected["detected"] = {"category": referent["category"], "score": score}
    if listener is None:
        return [detected] * len(group)
    boxed = cast(Referent, referent | {"bbox": group[0].box})  # a mask's is not in the referent
    (result,) = listener.hear([boxed], [[description.expression for description in group]])
    return [detected | verdict_keys(verdict) for verdict in result.verdicts]


def _show(
    descriptions: list["Description"],
    extra_keys: list[dict[str, Any]],
    focus: Focus,
    as_json: bool,
) -> None:
    from rich.console import Console

    from modeling_reg.cli.bars import print_description, print_key
    from modeling_reg.inference.flags import flag_messages
    from modeling_reg.report.remarks import subject

    console = Console(highlight=False)
    for index, description in enumerate(descriptions):
        if not as_json:
            console.line(min(index, 1))
            if detected := extra_keys[index].get("detected"):
                label = f"Detected as {detected['category']} ({detected['score']:.2f})"
                console.print(label, markup=False, emoji=False)
            print_description(console, description, focus)
            if (probability := extra_keys[index].get("listener_probability")) is not None:
                outcome = "finds" if extra_keys[index]["listener_correct"] else "misses"
                console.print(f"The listener {outcome} it ({probability:.0%}).")
            elif "listener_probability" in extra_keys[index]:
                console.print("The listener needs a distractor.")
        for message in flag_messages(description.flags):
            logger.warning("%s: %s", subject(description), message)
    if not as_json:
        print_key(console, descriptions[-1])
    else:
        pairs = zip(descriptions, extra_keys, strict=True)
        rows = [
            description.to_dict() | focus.to_dict(description) | keys for description, keys in pairs
        ]
        print(json.dumps(rows, indent=2))
