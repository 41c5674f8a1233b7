"""Names for a vision-language model, and for all that it is run with, from their content alone."""

import hashlib
import json
from typing import Any

from accelerate.utils import align_module_device
from PIL import Image

from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.speakers.vlm.encoding import Encoder

_OF_THE_FILE = ("_name_or_path", "transformers_version", "dtype", "chat_template")


def model_fingerprint(model: Any) -> str:
    """Of the configuration and the weights, in the precision that they were loaded in."""
    digests = []
    for module in model.modules():
        if next(module.parameters(recurse=False), None) is not None:
            with align_module_device(module):  # a device map may have put them on disk
                digests.append(weights_digest(dict(module.named_parameters(recurse=False))))
    return _digest([model.config.to_dict(), digests])


def setup_fingerprint(of_model: str, encoder: Encoder) -> str:
    tokenizer = json.loads(encoder.tokens.whole.to_str())
    family, chat = encoder.family, encoder.chat
    probe = encoder(Image.new("RGB", (96, 64)), (8, 8, 32, 48))  # a grid is known by what it gives
    return _digest(
        [
            of_model,
            [encoder.prompt.template, chat.template, chat.ends],
            [encoder.processor.to_dict(), encoder.options],
            [tokenizer[name] for name in ("normalizer", "pre_tokenizer", "model", "added_tokens")],
            [repr(probe.layout), family.box, family.scale],
        ]
    )


def _digest(parts: Any) -> str:
    def content(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(k): content(v) for k, v in value.items() if k not in _OF_THE_FILE}
        return [*map(content, value)] if isinstance(value, list) else value

    text = json.dumps(content(parts), sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
