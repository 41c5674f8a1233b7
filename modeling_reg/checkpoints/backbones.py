"""Pretrained backbones, by name. `post_init` would overwrite weights loaded any earlier."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import AutoConfig, Dinov2Model

from modeling_reg.checkpoints.hub import fetching, without_progress_bars
from modeling_reg.model.errors import InputError
from modeling_reg.model.modeling_reg import RegForConditionalGeneration

DINOV2_SHAPE = (
    "hidden_size", "num_hidden_layers", "num_attention_heads", "mlp_ratio", "hidden_act",
    "layer_norm_eps", "image_size", "patch_size", "qkv_bias", "use_swiglu_ffn",
)  # fmt: skip
# The bundled model was trained on this one, and ships without it.
REVISIONS = {"facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
SIZED_TIMM_FAMILIES = ("vit_", "deit", "swin", "beit", "eva")


def describe_backbone(
    name: str, image_size: int, options: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The config fields from which this backbone can be built without a network."""
    if name == "conv":
        return {"backbone_type": "conv"}
    if name.startswith("timm/"):
        sized = name.removeprefix("timm/").startswith(SIZED_TIMM_FAMILIES)
        defaults = {"img_size": image_size} if sized else {}
        return {"backbone_type": "timm", "backbone_options": defaults | dict(options or {})}
    if "/" not in name and not Path(name).exists():
        raise InputError(f"Unknown backbone '{name}'. Give timm/{name}, a DINOv2 Hub id, or conv.")
    with fetching(name):
        network = AutoConfig.from_pretrained(
            name, revision=REVISIONS.get(name), trust_remote_code=False
        )
    if network.model_type != "dinov2":
        raise InputError(f"'{name}' is not a DINOv2 model. Give one, or timm/NAME, or conv.")
    shape = {key: getattr(network, key) for key in DINOV2_SHAPE}
    return {"backbone_type": "dinov2", "backbone_options": shape}


def load_backbone_weights(model: RegForConditionalGeneration) -> None:
    config = model.config
    if config.backbone_type == "conv" or not model.encoder.views:
        return
    with fetching(config.backbone), without_progress_bars():
        if config.backbone_type == "dinov2":
            revision = REVISIONS.get(config.backbone, "main")
            network = Dinov2Model.from_pretrained(config.backbone, revision=revision)
        else:
            import timm

            name = config.backbone.removeprefix("timm/")
            network = timm.create_model(
                name, pretrained=True, num_classes=0, **config.backbone_options
            )
    weights = network.state_dict()
    model.encoder.backbone.body.load_state_dict(
        {key: value for key, value in weights.items() if not key.endswith("num_batches_tracked")}
    )
