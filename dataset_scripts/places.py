"""What kind of place the text after --data names. Reads no file, and needs no `datasets`."""

import re
from pathlib import Path

from dataset_scripts.records import BENCHMARKS, dataset_name
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.hub import split_revision


def is_hub_id(text: str) -> bool:
    """Whether a name that is no local path could be one. A mistyped path should not go online."""
    name = split_revision(text)[0]
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name, re.ASCII)
    is_file = re.search(r"\.(csv|tsv|json|jsonl|gz|parquet|zip|txt|p|ya?ml)$", name, re.I)
    return bool(match and not is_file and not Path(match[1]).exists())


def check_source(text: str) -> None:
    if is_built_in(text) or (text and as_stored(text).exists()) or is_hub_id(text):
        return
    if dataset_name(text) in BENCHMARKS:
        raise InputError(
            f"There is no file or folder {text}. To download the dataset, run "
            f"`refexp prepare {dataset_name(text)} --output DIR`, then pass --data DIR."
        )
    raise InputError(f"There is no file or folder {text}. Give a path, a Hub id or 'scenes'.")


def check_images_place(images: Path | None) -> Path | None:
    images = as_stored(images) if images else None
    if images is not None and not images.exists():
        raise InputError(f"--images {images}: there is no such folder or zip. Check the path.")
    return images


def is_built_in(text: str) -> bool:
    return text in ("scenes", "examples") or text.startswith("scenes:")
