"""Pretrained backbones, by name. `post_init` would overwrite weights loaded any earlier."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import AutoConfig

from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import access, fetching, on_hub, without_progress_bars, without_warnings
from modeling_reg.model.modeling_reg import RegForConditionalGeneration

_COMMON = (
    "hidden_size", "num_hidden_layers", "num_attention_heads", "hidden_act", "layer_norm_eps",
    "image_size", "patch_size",
)  # fmt: skip
SHAPES = {
    "dinov2": (*_COMMON, "mlp_ratio", "qkv_bias", "use_swiglu_ffn"),
    "siglip": (*_COMMON, "intermediate_size"),
}
SIGLIP = "google/siglip-base-patch16-224"
REVISIONS = {  # the bundles were trained on these, and ship without them
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    SIGLIP: "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}
_CHOICES = "a DINOv2 or SigLIP model's Hub id, or conv"
SIZED_TIMM_FAMILIES = ("vit_", "deit", "swin", "beit", "eva")


def pinned(name: str) -> tuple[str, dict[str, Any]]:
    return on_hub(name, REVISIONS.get(name))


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
        raise InputError(f"Unknown backbone '{name}'. Give timm/{name}, {_CHOICES}.")
    repository, hub_keywords = pinned(name)
    with fetching(name), without_warnings():
        network = AutoConfig.from_pretrained(repository, trust_remote_code=False, **hub_keywords)
    if (kind := network.model_type) not in SHAPES:
        raise InputError(f"'{name}' is not a DINOv2 or SigLIP model. Give timm/NAME, {_CHOICES}.")
    tower = getattr(network, "vision_config", network)
    shape = {key: getattr(tower, key) for key in SHAPES[kind]}
    return {"backbone_type": kind, "backbone_options": shape}


def load_siglip(name: str) -> Any:
    from transformers import SiglipModel

    repository, hub_keywords = pinned(name)
    with fetching(name), without_progress_bars(), without_warnings():
        return SiglipModel.from_pretrained(repository, use_safetensors=True, **hub_keywords).eval()


def load_backbone_weights(model: RegForConditionalGeneration) -> None:
    config = model.config
    if config.backbone_type == "conv" or not model.encoder.views:
        return
    with fetching(config.backbone), without_progress_bars():
        if config.backbone_type == "dinov2":
            from transformers import Dinov2Model

            repository, hub_keywords = pinned(config.backbone)
            network = Dinov2Model.from_pretrained(repository, **hub_keywords)
        elif config.backbone_type == "siglip":
            network = load_siglip(config.backbone).vision_model
        else:
            import timm

            name = config.backbone.removeprefix("timm/")
            network = timm.create_model(
                name,
                pretrained=True,
                num_classes=0,
                cache_dir=access().cache_dir,
                **config.backbone_options,
            )
    weights = network.state_dict()
    model.encoder.backbone.body.load_state_dict(
        {key: value for key, value in weights.items() if not key.endswith("num_batches_tracked")}
    )
