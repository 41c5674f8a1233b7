"""Names for a model that depend on its content alone."""

import hashlib
import json

from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.model.configuration_reg import SINCE_FORMAT_2, RegConfig
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

_OF_THE_FILE = ("transformers_version", "_from_model_config")


def model_fingerprint(model: RegForConditionalGeneration) -> str:
    """Of the configuration and the weights. Saved results hold it, so it must never change."""
    absent = SINCE_FORMAT_2 if model.config.format_version == 1 else ()
    config = {n: getattr(model.config, n) for n in RegConfig.__annotations__ if n not in absent}
    text = f"{config}{weights_digest(model.state_dict())}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def checkpoint_fingerprint(
    of_model: str, model: RegForConditionalGeneration, processor: RegProcessor
) -> str:
    """Of the model and of all else that shapes a result: decoding defaults, views and tokens."""
    tokenizer = json.loads(processor.tokenizer.backend_tokenizer.to_str())
    pictures = processor.image_processor
    parts = [
        of_model,
        {k: v for k, v in model.generation_config.to_diff_dict().items() if k not in _OF_THE_FILE},
        [pictures.image_size, pictures.grid_size, pictures.partitions, pictures.extra_partitions],
        [tokenizer[name] for name in ("normalizer", "pre_tokenizer", "model", "added_tokens")],
        [processor.styles, processor.tokenizer.special_tokens_map],
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
