"""Writing a checkpoint, and knowing which files of a folder are one."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from modeling_reg.checkpoints.loading import SETTINGS
from modeling_reg.checkpoints.provenance import TRAINING_IMAGES, write_training_images
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import without_progress_bars
from modeling_reg.core.limits import load_json
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.model.saved_code import code_files

# All the code that checkpoints of earlier releases hold, so that a module may be renamed or merged.
_FORMER_CODE = (
    "backbone.py", "boxes.py", "comparison.py", "configuration_reg.py", "decoder.py", "encoder.py",
    "errors.py", "extra_partitions.py", "files.py", "folding.py", "geometry.py",
    "image_processing_reg.py", "images.py", "inputs.py", "layers.py", "layout.py", "matching.py",
    "modeling_reg.py", "naming.py", "packing.py", "processing_reg.py", "scripts.py", "spelling.py",
    "styles.py",
)  # fmt: skip


def _saved_names() -> list[str]:
    return [*SETTINGS, *(file.name for file in code_files()), "model.safetensors", TRAINING_IMAGES]


def _setting(file: Path, key: str) -> Any:
    with suppress(InputError, OSError, AttributeError):
        return load_json(file).get(key)
    return None


def checkpoint_files(folder: Path) -> Iterator[Path]:
    """What `save_checkpoint` wrote there. Nothing, if the folder is no checkpoint of ours."""
    if _setting(folder / "config.json", "model_type") == RegConfig.model_type:
        names = dict.fromkeys([*_saved_names(), *_FORMER_CODE, "README.md"])
        yield from (folder / name for name in names)


def refuse_namesakes(folder: Path) -> None:
    """A project may well have a config.json or a layers.py of its own."""
    processor = _setting(folder / "processor_config.json", "processor_class")
    if any(checkpoint_files(folder)) or processor == RegProcessor.__name__:
        return
    if taken := [name for name in _saved_names() if (folder / name).exists()]:
        raise InputError(
            f"{folder} is no checkpoint of ours, and saving there would replace its "
            f"{', '.join(taken)}. Choose another folder."
        )


def save_checkpoint(
    folder: Path,
    model: RegForConditionalGeneration,
    processor: RegProcessor,
    card: str,
    training_images: Iterable[str] = (),
) -> None:
    with without_progress_bars():
        model.save_pretrained(folder)
    processor.save_pretrained(folder)
    (folder / "README.md").write_text(card, encoding="utf-8")
    write_training_images(folder, training_images)
    for weights in folder.glob("*.safetensors"):  # written for their owner alone otherwise
        shutil.copymode(folder / "README.md", weights)
