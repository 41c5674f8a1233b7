"""An item as any speaker's input: divided into its partitions, of which some may be absent.

A partition is absent by hiding its tokens, which leaves the vision tower's work as it is, or by
repainting its pixels, which needs nothing of a speaker but its base. Needs no torch.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import PartitionLayout
from modeling_reg.core.thumbnails import partition_views
from modeling_reg.partitions.owners import Partitions
from modeling_reg.partitions.painting import repainted
from modeling_reg.partitions.tokens import divided
from modeling_reg.speakers.abilities import AlteredViews, TokenMasking
from modeling_reg.speakers.base import (
    HIDE,
    REPAINT,
    Encoding,
    EncodingOptions,
    NominalEncoding,
    Speaker,
)
from modeling_reg.speakers.stimuli import Stimulus

OF_A_BOX = ("target", "context")


class Absence(NamedTuple):
    """How one item's partitions are taken away."""

    way: str
    players: tuple[str, ...]  # those whose absence can change anything
    encoded_again: tuple[str, ...]  # those of them that are not simply masked


class _Presented(NamedTuple):
    stimulus: Stimulus  # with all that is done to its pixels and letters
    options: EncodingOptions  # what is left for the speaker
    partitions: Partitions | None  # into which its layout is divided
    masked: list[str]  # those of them whose tokens are then hidden


def encode(
    speaker: Speaker, stimuli: Sequence[Stimulus], options: EncodingOptions
) -> list[Encoding]:
    presented = [_presented(speaker, stimulus, options) for stimulus in stimuli]
    encodings: dict[int, Encoding] = {}
    for left in dict.fromkeys(item.options for item in presented):
        rows = [row for row, item in enumerate(presented) if item.options == left]
        shown = [presented[row].stimulus for row in rows]
        encodings.update(zip(rows, speaker.encode(shown, left), strict=True))
    return [
        _divided(speaker, encodings[row], item, options.hide) for row, item in enumerate(presented)
    ]


def absence_of(
    speaker: Speaker, stimulus: Stimulus, encoding: Encoding, options: EncodingOptions
) -> Absence:
    way, layout = way_of(speaker, stimulus, options), encoding.layout
    players = [part.name for part in layout.partitions if part.of(encoding.visible).any()]
    again: Collection[str] = ()
    if way == REPAINT:
        owners = stimulus.owners()
        again = owners.painted if speaker.supports(TokenMasking) else layout.names
        of_pixels = set(owners.names) - owners.spans
        players = [n for n in layout.names if n in (owners.painted if n in of_pixels else players)]
    elif speaker.info.blacks_out and layout.source is None:
        way, again = REPAINT, OF_A_BOX
    players = [name for name in players if name not in options.hide]
    return Absence(way, tuple(players), tuple(name for name in players if name in again))


def shown_views(
    speaker: Speaker,
    stimulus: Stimulus,
    layout: PartitionLayout,
    options: EncodingOptions,
    side: int = 224,
) -> dict[str, Image.Image]:
    """Each of the layout's views as the model gets it, degraded or repainted."""
    shown, left, *_ = _presented(speaker, stimulus, options)
    views = partition_views([picture.image for picture in shown.pictures], layout, side)
    return views | (speaker.altered_views(shown, left) if isinstance(speaker, AlteredViews) else {})


def check_item(speaker: Speaker, stimulus: Stimulus, options: EncodingOptions) -> None:
    """Refuses what the speaker cannot be asked, and names that the item does not have."""
    info = speaker.info
    if stimulus.question and not info.takes_questions:
        raise InputError(
            f"{speaker.name} takes no question. Leave it out, or choose a vision-language model."
        )
    if not (stimulus.has_box or info.takes_questions):
        raise InputError(
            f"{speaker.name} describes a box in one picture. Give the item a `box`, or a mask as "
            "its partition `target`."
        )
    if options.absence == HIDE and _default_way(speaker, stimulus) == REPAINT:
        raise InputError(
            f"Hiding tokens would not take a region away from {speaker.name}. Use --absence "
            "repaint, which is its default."
        )
    names, pictures = removable(speaker, stimulus)
    for name in options.hide:
        if name not in names:
            raise InputError(f"There is no partition '{name}'. Choose from: {', '.join(names)}.")
    for kind, name, level in options.degradations:
        if name in names and name not in pictures and stimulus.partitions:
            raise InputError(f"--{kind} is for pixels, and '{name}' has none. Hide it instead.")
        if name not in pictures:
            views = " or ".join(pictures) or "a view, of which this model has none"
            raise InputError(f"--{kind} {name}={level}: give {views}, and a level from 0 to 1.")


def removable(speaker: Speaker, stimulus: Stimulus) -> tuple[Sequence[str], Sequence[str]]:
    """The names of an item's partitions that can be hidden, and of those that can be degraded."""
    info, partitions = speaker.info, stimulus.partitions
    if not partitions:
        return info.partitions, info.views
    others = [name for name in info.partitions if name not in OF_A_BOX and stimulus.has_box]
    return (*partitions.removable, *others), partitions.painted


def _default_way(speaker: Speaker, stimulus: Stimulus) -> str:
    if not speaker.supports(TokenMasking):
        return REPAINT
    has_regions = stimulus.partitions and stimulus.partitions.divides_a_picture
    return speaker.info.absence if has_regions else HIDE


def way_of(speaker: Speaker, stimulus: Stimulus, options: EncodingOptions) -> str:
    return options.absence or _default_way(speaker, stimulus)


def _presented(speaker: Speaker, stimulus: Stimulus, options: EncodingOptions) -> _Presented:
    check_item(speaker, stimulus, options)
    way, can_mask = way_of(speaker, stimulus, options), speaker.supports(TokenMasking)
    partitions, hide = stimulus.partitions, options.hide
    stimulus = stimulus.degraded(options.degradations, options.seed)
    if not partitions and options.absence == HIDE and speaker.info.blacks_out:
        partitions = stimulus.owners()
    if hide and way == REPAINT:
        owners = stimulus.owners()
        stimulus = stimulus.painted(hide, repainted)
        hide = tuple(name for name in hide if name not in owners.names or name in owners.spans)
        if not can_mask and owners.spans.intersection(hide):
            stimulus = _without_words(stimulus, hide)
            partitions, hide = stimulus.partitions, tuple(n for n in hide if n not in owners.spans)
    masked = [name for name in hide if partitions and name in partitions.names]
    left = tuple(name for name in hide if name not in masked)
    return _Presented(stimulus, replace(options, hide=left, degradations=()), partitions, masked)


def _without_words(stimulus: Stimulus, names: Collection[str]) -> Stimulus:
    """Each is cut out of the question with the space before it, or at the start after it."""
    owners, question = stimulus.owners(), stimulus.question or ""
    gone = owners.mask(owners.letters, names)
    for space in re.finditer(r"\s+", question):
        gone[slice(*space.span())] |= gone[space.end()] or gone[: space.start()].all()
    text = "".join(question[index] for index in np.flatnonzero(~gone))
    return replace(
        stimulus, question=text, partitions=replace(owners, letters=owners.letters[~gone])
    )


def _divided(
    speaker: Speaker, encoding: Encoding, item: _Presented, absent: Collection[str]
) -> Encoding:
    if isinstance(encoding, NominalEncoding):  # without tokens, what is repainted counts as hidden
        return replace(encoding, visible=~encoding.layout.positions(absent))
    if item.partitions is None:
        return encoding
    question = item.stimulus.question or ""
    layout = encoding.layout = divided(encoding.layout, encoding.visible, item.partitions, question)
    if layout.shares_tokens and way_of(speaker, item.stimulus, item.options) == HIDE:
        raise InputError(
            "The place of this model's image tokens is not known, so a region's cannot be hidden. "
            "Use --absence repaint, or give register_family a grid."
        )
    if not item.masked:
        return encoding
    return cast(TokenMasking, speaker).hide_tokens(encoding, layout.positions(item.masked))
