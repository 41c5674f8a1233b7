"""The bundled speakers. The package ships their trained parts, and the Hub their backbones."""

import logging
import shutil
from functools import partial
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save
from transformers import GenerationConfig

from modeling_reg.checkpoints.backbones import load_backbone_weights
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.checkpoints.names import (
    BUNDLED,
    BUNDLED_LISTENER,
    BUNDLES,
    bundle_named,
    checked_model,
)
from modeling_reg.checkpoints.provenance import read_training_images, weights_digest
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.core.cache import cache_folder, cached_folder, digest
from modeling_reg.core.errors import InputError
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.model.saved_code import code_files

logger = logging.getLogger(__name__)


SHIPPED = BUNDLES / BUNDLED
TRAINED = "trained.safetensors"
BACKBONE = "encoder.backbone."


def bundled_folder(shipped: Path = SHIPPED) -> Path:
    """An ordinary checkpoint in the user's cache, assembled on first use."""
    files = sorted(
        [*filter(Path.is_file, shipped.iterdir()), *code_files()]
    )  # the code is saved too
    key = digest(*map(Path.read_bytes, files))
    folder = cache_folder("models") / f"{shipped.name}-{key[:12]}"
    return cached_folder(folder, partial(_assemble, shipped, folder))


def _assemble(shipped: Path, folder: Path, scratch: Path) -> None:
    model = RegForConditionalGeneration(RegConfig.from_pretrained(shipped))
    model.generation_config = GenerationConfig.from_pretrained(shipped)
    logger.info(f"First use: fetching {model.config.backbone} and assembling {folder}")
    load_backbone_weights(model)
    backbone = model.encoder.backbone.state_dict(prefix=BACKBONE)
    with safe_open(shipped / TRAINED, "pt") as file:
        if weights_digest(backbone) != file.metadata()["backbone"]:
            raise InputError(
                f"The weights of {model.config.backbone} are not those that the bundled model was "
                "trained on. Delete that model from the Hugging Face cache and try again."
            )
    model.load_state_dict(backbone | load_file(shipped / TRAINED))
    processor = RegProcessor.from_pretrained(shipped, trust_remote_code=False)
    card = (shipped / "README.md").read_text(encoding="utf-8")
    save_checkpoint(scratch, model, processor, card, read_training_images(shipped))


def ship(checkpoint: Path, shipped: Path) -> None:
    """Write a checkpoint's trained part, in half precision. The card in `shipped` is kept."""
    model, _ = load_checkpoint(str(checkpoint))
    if not model.config.freeze_backbone:
        raise InputError(f"{checkpoint} trained its backbone. Bundle one with --freeze-backbone.")
    weights = model.state_dict()
    backbone = {name: weights.pop(name) for name in list(weights) if name.startswith(BACKBONE)}
    shipped.mkdir(exist_ok=True)
    halves = {name: v.half() if v.is_floating_point() else v for name, v in weights.items()}
    # `save_file` would make it readable by its owner alone.
    (shipped / TRAINED).write_bytes(save(halves, metadata={"backbone": weights_digest(backbone)}))
    for file in checkpoint.glob("*.json"):
        if file.name != "training.json":
            shutil.copy(file, shipped)
    if not (shipped / "README.md").exists():
        shutil.copy(checkpoint / "README.md", shipped)


def locate(name_or_path: str | Path | None) -> str:
    """The folder or Hub id to load for what follows --model. None names the default bundle.
    A folder may be a bundle too, such as an earlier release's.
    """
    if name_or_path is None:
        return str(bundled_folder())
    if (bundle := bundle_named(name_or_path)) == BUNDLED_LISTENER:
        raise InputError(f"{bundle} does not speak. Give it as --listener, or choose {BUNDLED}.")
    if bundle:
        return str(bundled_folder(BUNDLES / bundle))
    name = checked_model(name_or_path)
    return str(bundled_folder(Path(name))) if Path(name, TRAINED).is_file() else name
