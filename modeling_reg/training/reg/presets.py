"""The ready-made shapes, and a new model and processor from a shape."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter, ValidationError
from transformers import PreTrainedConfig

from modeling_reg.checkpoints.backbones import SIGLIP, describe_backbone, load_backbone_weights
from modeling_reg.checkpoints.loading import assemble, bert_tokenizer
from modeling_reg.core.errors import InputError
from modeling_reg.model.configuration_reg import PAPER_PARTITIONS, RegConfig
from modeling_reg.model.extra_partitions import REGISTERED
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.training.reg.open_vocabulary import kind_words, set_nouns
from modeling_reg.training.reg.vocabulary import word_tokenizer

_NARROW = {
    "learned_positions": True,
    "location_frequencies": 4,
    "num_attention_heads": 4,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "head_layers": 1,
    "attention_dropout": 0.0,
}
_SMALL = _NARROW | {
    "backbone": "facebook/dinov2-small",
    "freeze_backbone": True,
    "grid_size": 8,
    "colour_bins": 4,
    "hidden_size": 192,
    "intermediate_size": 384,
    "feature_dropout": 0.2,
}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": _SMALL,
    "open": _SMALL
    | {
        "backbone": SIGLIP,
        "image_size": 192,
        "context_image_size": 128,
        "stretch_views": True,
        "free_nouns": True,
    },
    "tiny": _NARROW
    | {
        "backbone": "conv",
        "image_size": 48,
        "grid_size": 6,
        "colour_bins": 3,
        "hidden_size": 64,
        "intermediate_size": 128,
        "dropout": 0.0,
    },
}
_DERIVED = {
    *(field.name for field in fields(PreTrainedConfig)),
    "format_version", "backbone_type", "extra_partitions", "vocab_size", "styles", "use_cache",
    "pad_token_id", "decoder_start_token_id", "eos_token_id", "training_protocol",
    "partition_dropout", "smallest_box_share", "kinds", "namings", "has_blank_kind",
    "listener_size",
}  # fmt: skip
SETTABLE: dict[str, Any] = {f.name: f.type for f in fields(RegConfig) if f.name not in _DERIVED}


def checked_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Fields of the config, each converted to its type."""
    checked = {}
    for name, value in changes.items():
        if name not in SETTABLE:
            raise InputError(f"The model has no option '{name}'. It has: {', '.join(SETTABLE)}.")
        if name == "partitions" and isinstance(value, str):
            value = [part.strip() for part in value.split(",")]
        try:
            checked[name] = TypeAdapter(SETTABLE[name]).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise InputError(f"The model option {name} is {value!r}. {reason}.") from None
    return checked


def new_model(
    preset: str,
    sentences: Iterable[str] = (),
    *,
    styles: Sequence[str] = (),
    changes: Mapping[str, Any] | None = None,
    pretrained: bool = True,
    min_word_count: int = 1,
) -> tuple[RegForConditionalGeneration, RegProcessor]:
    """`paper` has BERT's tokens; the others take their vocabulary from `sentences`."""
    shape = PRESETS[preset] | checked_changes(changes or {})
    shape |= describe_backbone(
        shape.get("backbone", RegConfig.backbone),
        shape.get("image_size", RegConfig.image_size),
        shape.get("backbone_options"),
    )
    names = shape.get("partitions") or PAPER_PARTITIONS
    extras = {name: REGISTERED[name].size for name in sorted(names) if name in REGISTERED}
    if preset == "paper":
        tokenizer = bert_tokenizer()
    else:
        words = kind_words() if preset == "open" else []
        nouns = [word for of_kind in words for word in of_kind]
        tokenizer = word_tokenizer(sentences, min_word_count, nouns=nouns)
        if nouns:
            shape |= {"kinds": len(words), "namings": len(nouns), "has_blank_kind": True}
    config = RegConfig(**shape, extra_partitions=extras, styles=list(styles))
    model, processor = assemble(config, tokenizer)
    if config.kinds:
        set_nouns(model, tokenizer)
    if pretrained:
        load_backbone_weights(model)
    return model, processor
