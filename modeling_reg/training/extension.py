"""A trained model with room for new words and styles, for fine-tuning."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from modeling_reg.checkpoints.assembly import assemble
from modeling_reg.core.errors import InputError
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.training.presets import checked_changes
from modeling_reg.training.vocabulary import has_whole_words, word_tokenizer

CHANGEABLE = (
    "dropout", "attention_dropout", "feature_dropout", "freeze_backbone", "naming_sharpness",
    "unsure_below",
)  # fmt: skip
LISTENER = "listener."
STYLE_TABLE = "decoder.style_embeddings.weight"


def extend(
    model: RegForConditionalGeneration,
    processor: RegProcessor,
    sentences: Iterable[str],
    styles: Sequence[str],
    changes: Mapping[str, Any],
    min_word_count: int = 1,
    spacing: bool = True,
    with_listener: bool = False,
) -> tuple[RegForConditionalGeneration, RegProcessor]:
    """Old words and styles keep their weights; new ones start at the mean of the old.

    `styles` come first, which makes the first of them the model's default.
    """
    config, old_styles = copy.deepcopy(model.config), processor.styles
    for name, value in checked_changes(changes).items():
        if name not in CHANGEABLE and getattr(config, name) != value:
            raise InputError(
                f"--from keeps the checkpoint's {name}. Only these can change: "
                f"{', '.join(CHANGEABLE)}."
            )
        setattr(config, name, value)
    config.styles = list(dict.fromkeys([*styles, *old_styles]))
    # A listener that is not trained on would fall out of step with the encoder that it reads.
    config.listener_size = config.hidden_size * with_listener
    tokenizer = processor.tokenizer
    if has_whole_words(tokenizer):
        tokenizer = word_tokenizer(sentences, min_word_count, tokenizer, spacing)
    extended, new_processor = assemble(config, tokenizer)

    fresh = extended.state_dict()
    weights = {n: own for n, own in fresh.items() if n.startswith(LISTENER)}
    weights |= {n: own for n, own in model.state_dict().items() if n in fresh}
    if len(config.styles) > 1:
        table = weights.get(STYLE_TABLE, torch.zeros(1, config.hidden_size))
        rows = dict(zip(old_styles, table, strict=False))
        weights[STYLE_TABLE] = torch.stack([rows.get(s, table.mean(0)) for s in config.styles])
    for name, wanted in fresh.items():
        if wanted.shape != weights[name].shape:  # a row per word
            added = weights[name].mean(0, keepdim=True).expand_as(wanted[len(weights[name]) :])
            weights[name] = torch.cat([weights[name], added * (name != "decoder.is_noun")])
    extended.load_state_dict(weights)
    return extended, new_processor
