"""Pretrained backbones, by name. `post_init` would overwrite weights loaded any earlier."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, SiglipModel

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

TEXTS_PER_PASS = 16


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


class TextTower:
    """SigLIP's: texts as vectors in the space of its pictures' embeddings."""

    def __init__(self, name: str, device: torch.device, whole: SiglipModel | None = None) -> None:
        whole = (whole or load_siglip(name)).requires_grad_(False)
        self.network, self.device = whole.text_model.to(device), device
        self.scale, self.bias = float(whole.logit_scale.exp()), float(whole.logit_bias)
        repository, hub_keywords = pinned(name)
        with fetching(name), without_warnings():
            self.tokenizer = AutoTokenizer.from_pretrained(
                repository, trust_remote_code=False, **hub_keywords
            )

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[texts, width], at length 1. Of a text that is too long, the start is read."""
        # It was trained with every text padded to full length, and with no mask.
        ids = self.tokenizer(
            list(texts),
            padding="max_length",
            max_length=self.network.config.max_position_embeddings,
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        ).input_ids.to(self.device)
        parts = [self.network(part).pooler_output for part in ids.split(TEXTS_PER_PASS)]
        return F.normalize(torch.cat(parts).float(), dim=-1)
