"""`refexp describe`: the expression for boxes in one image, and what each word depended on."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dataset_scripts.records import Referent
from dataset_scripts.spec import DATA, BoxFormat, DataSpec
from modeling_reg.attribution.focus import Focus
from modeling_reg.attribution.foil import check_methods
from modeling_reg.attribution.methods import spelled_out
from modeling_reg.cli.boxes import (
    file_of,
    parse_distractors,
    parse_regions,
    referents_in_data,
    referents_in_image,
)
from modeling_reg.cli.checks import check_data, check_detector, check_speaker
from modeling_reg.cli.options import Flags, Json
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option
from modeling_reg.inference.settings import READOUT, Method, Settings
from modeling_reg.jobs.options import Listener, Overwrite, RerankListener, check_reranking
from modeling_reg.labelling.detect.options import DetectOptions
from modeling_reg.speakers.options import SpeakerOptions

if TYPE_CHECKING:
    from modeling_reg.attribution.result import Description
    from modeling_reg.listeners.base import Listener as Hearer

logger = logging.getLogger(__name__)

BATCH_SIZE = 8


def command(
    image: Annotated[
        str | None, typer.Argument(help="An image file, or an example: examples:coffee.")
    ] = None,
    *,
    speaker: SpeakerOptions,
    settings: Annotated[Settings, Flags(Settings, without=("protocol",))],
    detecting: DetectOptions,
    data: Annotated[dict[str, Any], Flags(DataSpec, without=("box_format",))],
    ref_id: Annotated[
        str | None, Option("The referent of --data to describe, in place of an image.", panel=DATA)
    ] = None,
    box: Annotated[
        list[str] | None,
        typer.Option(
            "--box",
            metavar="X,Y,W,H",
            help="Pixels from the top left. Repeatable; the boxes are each other's distractors.",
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
    expression: Annotated[
        list[str] | None,
        typer.Option("--expression", help="Score this text for every box instead. Repeatable."),
    ] = None,
    foil: Annotated[
        str | None,
        typer.Option(
            "--foil", help="Explain the first word that differs from this text against it."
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
    method: Method = Settings.methods[0],
    view: Annotated[
        str,
        Option(
            "Show one part: encoder, layer=N, head=N, per-token; e.g. layer=1,head=2.",
            panel=READOUT,
        ),
    ] = "",
    listener: Listener = None,
    rerank_listener: RerankListener = None,
    as_json: Json = False,
    figure: Annotated[
        Path | None, typer.Option("--figure", help="Also draw a .png, .pdf, .svg or .jpg file.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which object each box is, what each word depended on, and where the model looked."""
    from modeling_reg.core.outputs import atomic_file, refuse_existing, refuse_inputs, with_contents

    # Every mistake that can be found without torch is found before waiting for it.
    methods = spelled_out(method)
    check_reranking(rerank_listener, settings.decoding.name)
    check_speaker(speaker, (listener, rerank_listener))
    check_detector(detecting)
    focus = Focus.parse(view)
    settings = replace(settings, methods=(method,), head_maps=focus.head is not None)
    if foil is not None:
        check_methods(methods)
    selection = None
    if image is not None and not data and ref_id is None:
        referents = referents_in_image(image, box or [], box_format, detecting)
    elif image is None and "source" in data and ref_id is not None:
        spec, box_format = DataSpec(**data, box_format=box_format), None
        check_data(spec)
        selection, referents = referents_in_data(spec, ref_id, box or [])
    else:
        raise InputError("Give an image, such as examples:coffee, or else --data with --ref-id.")
    size = referents[0]["image"].size
    if distractor:
        given = parse_distractors(distractor, box_format, *size)
        referents = [row | {"distractors": given} for row in referents]
    regions = parse_regions(region or [], box_format, *size)
    if figure:
        from modeling_reg.report.style import check_figure_path

        check_figure_path(figure)
        if not figure.is_dir():
            masks = [own for own in regions.values() if isinstance(own, str)]
            read = selection.inputs() if selection else [file_of(str(image))]
            refuse_inputs(figure, [*read, *masks, *speaker.plugins, *with_contents(speaker.model)])
        refuse_existing(figure, overwrite)

    if detecting.detect:
        from modeling_reg.labelling.detect.detector import Detector
        from modeling_reg.labelling.detect.referents import in_picture

        referents = in_picture(
            referents, Detector(detecting, speaker.device), image or f"ref_id {ref_id}"
        )

    from modeling_reg.inference.describer import Describer
    from modeling_reg.inference.requests import Request
    from modeling_reg.listeners.loading import named_listener
    from modeling_reg.speakers.loading import load_speaker

    model, reranker = load_speaker(**vars(speaker)), named_listener(rerank_listener, speaker)
    hearer = named_listener(listener or None, speaker, selection)
    for own in filter(None, (reranker, hearer)):
        own.share_with(model)
    if selection:
        settings = replace(settings, style=model.info.style_for(settings.style, selection.name))
    describer, descriptions, further = Describer(model, reranker), [], []
    for start in range(0, len(referents), BATCH_SIZE):
        batch = referents[start : start + BATCH_SIZE]
        requests = [Request(row, expression or None, foil, regions or None) for row in batch]
        groups = describer.run(requests, settings)
        for referent, group in zip(batch, groups, strict=True):
            descriptions += group
            further += _further_keys(referent, group, hearer)
    if settings.caption():
        logger.info(f"Conditions: {settings.caption()}.")
    _show(descriptions, further, focus, as_json)
    if figure:
        from modeling_reg.core.thumbnails import Thumbnails
        from modeling_reg.report.description_figure import description_figure
        from modeling_reg.report.style import save_figure

        noisy = [describer.altered_views(referent, settings) for referent in referents]
        noisy = [views for views in noisy for _ in expression or [""]]
        pairs = zip(descriptions, noisy, strict=True)
        thumbnails = [
            Thumbnails.of(referents[0]["image"], own.layout, views) for own, views in pairs
        ]
        drawn = description_figure(descriptions, thumbnails, settings.caption(), focus)
        refuse_existing(figure, overwrite)  # something may have been put there meanwhile
        with atomic_file(figure) as scratch:
            save_figure(drawn, scratch)
        logger.info("Wrote %s", figure)


def _further_keys(
    referent: Referent, group: list["Description"], listener: "Hearer | None"
) -> list[dict[str, Any]]:
    from modeling_reg.listeners.base import verdict_keys

    detected = {}
    if "detector_score" in referent:
        score = referent["detector_score"]
        detected["detected"] = {"category": referent["category"], "score": score}
    if listener is None:
        return [detected] * len(group)
    (hearing,) = listener.hear([referent], [[description.expression for description in group]])
    return [detected | verdict_keys(verdict) for verdict in hearing.verdicts]


def _show(
    descriptions: list["Description"],
    further: list[dict[str, Any]],
    focus: Focus,
    as_json: bool,
) -> None:
    from rich.console import Console

    from modeling_reg.cli.bars import print_description
    from modeling_reg.inference.flags import flag_messages

    console = Console(highlight=False)
    for index, description in enumerate(descriptions):
        if not as_json:
            console.line(min(index, 1))
            if found := further[index].get("detected"):
                label = f"Detected as {found['category']} ({found['score']:.2f})"
                console.print(label, markup=False, emoji=False)
            print_description(console, description, focus)
            if (heard := further[index].get("listener_probability")) is not None:
                outcome = "finds" if further[index]["listener_correct"] else "misses"
                console.print(f"The listener {outcome} it ({heard:.0%}).")
            elif "listener_probability" in further[index]:
                console.print("The listener needs a distractor.")
        box = ",".join(f"{value:g}" for value in description.box)
        for message in flag_messages(description.flags):
            logger.warning("box %s: %s", box, message)
    if as_json:
        pairs = zip(descriptions, further, strict=True)
        rows = [one.to_dict() | focus.to_dict(one) | own for one, own in pairs]
        print(json.dumps(rows, indent=2))
