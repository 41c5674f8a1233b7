"""A name for a model that depends on its configuration and weights alone."""

import hashlib

from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.modeling_reg import RegForConditionalGeneration


def model_fingerprint(model: RegForConditionalGeneration) -> str:
    config = {name: getattr(model.config, name) for name in RegConfig.__annotations__}
    text = f"{config}{weights_digest(model.state_dict())}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]
