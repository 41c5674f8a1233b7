"""A description's flags: when each is raised, and what it means in plain words. Needs no torch."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from modeling_reg.core.layout import PartitionLayout
from modeling_reg.inference.settings import Settings
from modeling_reg.speakers.base import SpeakerInfo
from modeling_reg.text.tokenized import TokenizedText


class Case(NamedTuple):
    info: SpeakerInfo
    settings: Settings
    sentence: TokenizedText
    box_share: float  # of the image's area
    hidden: list[str]  # the partitions of which no token is visible
    layout: PartitionLayout
    unsure_of_kind: bool = False
    foil: TokenizedText | None = None
    is_contrasted: bool = False  # with that foil
    has_unclear_foil: bool = False
    sums_up: bool = True  # every word's integrated gradients
    reads_tokens: bool = True  # some method does, as all do but Shapley values by repainting
    repaints: bool = False  # absent regions


class Flag(NamedTuple):
    is_raised: Callable[[Case], object]
    message: str  # for one description
    counted: str = ""  # in a report, after "3 of 40 referents"; empty where a caution says it


FLAGS = {
    "empty": Flag(
        lambda c: not c.sentence.text.strip(), "The expression is empty.", "got an empty expression"
    ),
    "cut_off": Flag(
        lambda c: not c.sentence.has_end,
        "The expression reached the length limit and was cut off.",
        "had their expression cut off; a larger --max-new-tokens lets it finish",
    ),
    "small_box": Flag(
        lambda c: c.box_share < c.info.smallest_box_share,
        "The box is smaller than those that the model was trained on.",
        "have a smaller box than any that the model was trained on",
    ),
    "unsure_of_kind": Flag(
        lambda c: c.unsure_of_kind,
        "The model is unsure what kind of thing this is.",
        "are of a kind that the model is unsure of, and may be misnamed",
    ),
    "no_visible_target": Flag(
        lambda c: "target" in c.hidden and "target" not in c.settings.hide,
        "The model sees nothing inside the box: it is so thin, or its processor crops it away.",
        "have a box so thin, or so far cropped, that no target token is visible",
    ),
    "small_partition": Flag(
        lambda c: c.layout.too_small and c.reads_tokens,
        "A partition is smaller than the model's tokens. It stands for the token that holds most "
        "of it, or has the value 0 if none is free. --absence repaint measures a region by its "
        "own pixels.",
        "have a partition that is smaller than the model's tokens; --absence repaint measures it",
    ),
    "no_partition_dropout": Flag(
        lambda c: c.settings.takes_away and not (c.info.partition_dropout or c.repaints),
        "The model was not trained with hidden partitions, so hiding one, as Shapley values do, "
        "shows it an input of a new kind.",
    ),
    "repainted": Flag(
        lambda c: c.settings.takes_away and c.repaints,
        "An absent region is painted over, and the model may never have seen such a picture. If it "
        "has no tokens to hide, absent words are cut out of the question.",
    ),
    "layers_not_applied": Flag(
        lambda c: c.settings.layers and min(c.settings.layers) >= min(c.info.depth.values()),
        "The encoder or the decoder has none of the chosen layers, and is shown whole.",
    ),
    "no_grid": Flag(
        lambda c: any(p.picture is not None and not p.grids for p in c.layout.undivided.partitions),
        "The place of this model's image tokens is not known, so there are no heat maps. "
        "register_family can give it a grid.",
        "have no heat maps or context objects, since the model's token grid is not known",
    ),
    "unknown_words": Flag(
        lambda c: c.sentence.has_unknown or (c.foil and c.foil.has_unknown),
        "The model does not know some of these words, and reads them all alike.",
        "have sentences with words that the model does not know",
    ),
    "same_as_foil": Flag(
        lambda c: c.foil and not c.is_contrasted,
        "To the model, the foil does not differ from what it said, so no word is set against it.",
    ),
    "unclear_foil": Flag(
        lambda c: c.has_unclear_foil,
        "It is not clear which word the foil should replace, so no word is set against it. Give "
        "the whole expression as the foil, with that word changed.",
    ),
    "gradient_incomplete": Flag(
        lambda c: not c.sums_up,
        "For some word, the integrated gradients miss the difference from the baseline by over 5%.",
        "have a word whose values under the method gradient miss their expected sum by over 5%",
    ),
}


def flags_of(case: Case) -> list[str]:
    return [name for name, flag in FLAGS.items() if flag.is_raised(case)]


def flag_messages(names: Iterable[str]) -> list[str]:
    return [FLAGS[name].message for name in names]
