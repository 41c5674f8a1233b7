"""What a model was trained on: digests of images and weights, and a checkpoint's list of images."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dataset_scripts.coco_names import coco_id
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import on_hub
from modeling_reg.core.image_metadata import original_digest
from modeling_reg.core.images import open_image
from modeling_reg.core.limits import load_json

TRAINING_IMAGES = "training_images.json"


def image_digest(image: Any) -> str:
    """A hash of the file's bytes, or of the pixels where there is no file."""
    return hashlib.sha256(_content(image)).hexdigest()[:16]


def _content(image: Any) -> bytes:
    if isinstance(image, Mapping):
        image = image["bytes"] or image["path"]
    if isinstance(image, str | Path) and os.path.isfile(image):  # noqa: PTH113
        image = Path(image).read_bytes()
    return image if isinstance(image, bytes) else open_image(image).tobytes()


def image_key(referent: Mapping[str, Any], from_coco: bool = False) -> str:
    """COCO's id where the file's name gives one, as copies are re-compressed; else a hash,
    which a copy without metadata shares.

    `from_coco` is the `Selection`'s.
    """
    image = referent["image"]
    name = image.get("path") if isinstance(image, Mapping) else image
    number = coco_id(Path(name).as_posix(), from_coco) if isinstance(name, str | Path) else None
    return original_digest(_content(image)) if number is None else f"coco:{number}"


def weights_digest(weights: Mapping[str, Any]) -> str:
    import torch

    # Names are left out: libraries rename their networks' tensors between releases.
    parts = (value.detach().cpu().reshape(-1).view(torch.uint8) for value in weights.values())
    digests = sorted(hashlib.sha256(part.numpy()).digest() for part in parts)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def write_training_images(folder: Path, keys: Iterable[str]) -> None:
    (folder / TRAINING_IMAGES).write_text(json.dumps(sorted(keys)), encoding="utf-8")


def optional_file(name_or_path: str | Path, file: str) -> Path | None:
    """A file of a model's folder or repository. None if it has none, or the Hub is out of reach."""
    from transformers.utils import cached_file

    repository, hub_keywords = on_hub(name_or_path)
    path = cached_file(
        repository,
        file,
        **hub_keywords,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return Path(path) if path else None


def read_training_images(name_or_path: str | Path) -> set[str]:
    """Empty for a checkpoint that records none."""
    path = optional_file(name_or_path, TRAINING_IMAGES)
    keys = load_json(path) if path else []
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise InputError(f"{path} is damaged. Restore the files that were saved together.")
    return set(keys)
