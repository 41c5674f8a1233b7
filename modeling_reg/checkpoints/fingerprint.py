"""Names for a model that depend on its content alone."""

import hashlib
import json

from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

# The fields of `RegConfig` that are hashed, in this order. Saved results hold fingerprints, so a
# new field needs a new format, and must be left out for the earlier ones as below.
HASHED_FIELDS = (
    "format_version", "partitions", "extra_partitions", "image_size", "context_image_size",
    "grid_size", "backbone", "backbone_type", "backbone_options", "freeze_backbone", "colour_bins",
    "location_frequencies", "learned_positions", "hidden_size", "num_attention_heads",
    "intermediate_size", "encoder_layers", "decoder_layers", "layerwise_connections", "head_size",
    "head_layers", "dropout", "attention_dropout", "feature_dropout", "kinds", "namings",
    "naming_sharpness", "unsure_below", "listener_size", "vocab_size", "max_position_embeddings",
    "pad_token_id", "decoder_start_token_id", "eos_token_id", "styles", "is_encoder_decoder",
    "use_cache", "training_protocol", "partition_dropout", "smallest_box_share",
    "stretch_views", "free_nouns", "has_blank_kind",
)  # fmt: skip
_SINCE_FORMAT_2 = (
    "context_image_size", "kinds", "namings", "naming_sharpness", "unsure_below", "listener_size",
)  # fmt: skip
_SINCE_FORMAT_3 = ("stretch_views", "free_nouns", "has_blank_kind")  # hashed where they are set
_OF_THE_FILE = ("transformers_version", "_from_model_config")


def model_fingerprint(model: RegForConditionalGeneration) -> str:
    """Of the configuration and the weights. Saved results hold it, so it must never change."""
    config = {name: getattr(model.config, name) for name in HASHED_FIELDS}
    # A configuration of format 1 may have been edited to use what came with format 2.
    uses_format_2 = config["context_image_size"] or config["listener_size"] or config["kinds"]
    if config["format_version"] == 1 and not uses_format_2:
        config = {name: value for name, value in config.items() if name not in _SINCE_FORMAT_2}
    config = {name: value for name, value in config.items() if value or name not in _SINCE_FORMAT_3}
    text = f"{config}{weights_digest(model.state_dict())}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def checkpoint_fingerprint(
    of_model: str, model: RegForConditionalGeneration, processor: RegProcessor
) -> str:
    """Of the model and of all else that shapes a result: decoding defaults, views and tokens."""
    tokenizer = json.loads(processor.tokenizer.backend_tokenizer.to_str())
    image_processor = processor.image_processor
    parts = [
        of_model,
        {k: v for k, v in model.generation_config.to_diff_dict().items() if k not in _OF_THE_FILE},
        [
            image_processor.image_size,
            image_processor.grid_size,
            image_processor.partitions,
            image_processor.extra_partitions,
            *["stretched"] * image_processor.stretch_views,
        ],
        [tokenizer[name] for name in ("normalizer", "pre_tokenizer", "model", "added_tokens")],
        [processor.styles, processor.tokenizer.special_tokens_map],
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
