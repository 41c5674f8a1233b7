"""A description's flags in plain words, for the terminal and the demo."""

from collections.abc import Iterable

_MESSAGES = {
    "empty": "The expression is empty.",
    "cut_off": "The expression reached the length limit and was cut off.",
    "small_box": "The box is smaller than those that the model was trained on.",
    "no_visible_target": "The box is so thin that the model sees nothing inside it.",
    "no_partition_dropout": (
        "The model was not trained with hidden partitions, so hiding one is not a fair test."
    ),
    "layers_not_applied": (
        "The encoder or the decoder has none of the chosen layers, and is shown whole."
    ),
    "unknown_words": "The model does not know some of these words, and reads them all alike.",
}


def flag_messages(flags: Iterable[str]) -> list[str]:
    return [_MESSAGES.get(flag, f"Flagged as {flag.replace('_', ' ')}.") for flag in flags]
