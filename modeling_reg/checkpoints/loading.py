"""A model and its processor from a folder, a Hub id or the bundle; and back to a folder."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import PreTrainedConfig

import modeling_reg.checkpoints.auto  # noqa: F401
from dataset_scripts.limits import load_json
from modeling_reg.checkpoints.hub import fetching, without_progress_bars
from modeling_reg.checkpoints.provenance import TRAINING_IMAGES, write_training_images
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.inputs import InputError, as_stored
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

BUNDLED = "bundled"
MODEL_CODE = Path(__file__).parents[1] / "model"
SETTINGS = (
    "config.json", "generation_config.json", "processor_config.json", "tokenizer.json",
    "tokenizer_config.json",
)  # fmt: skip
_RESTORE = "Restore the files that were saved together."


def locate(name_or_path: str | Path | None) -> str:
    """The folder or Hub id to load. None and "bundled" name the bundled model."""
    if name_or_path is None or (name_or_path == BUNDLED and not Path(BUNDLED).exists()):
        from modeling_reg.checkpoints.bundle import bundled_folder

        return str(bundled_folder())
    path = as_stored(name_or_path)
    name = os.fspath(path if path.exists() and path != Path(name_or_path) else name_or_path)
    if path.is_file():
        raise InputError(
            f"{name} is a file. Give a checkpoint's folder; `refexp convert` makes one from the "
            "authors' .pth files."
        )
    if path.is_dir() and not (path / "config.json").exists():
        raise InputError(
            f"{name} holds no config.json. Give the --output folder of `refexp train`."
        )
    in_a_folder = len(path.parts) > 2 or (len(path.parts) == 2 and path.parent.is_dir())
    if not path.exists() and (path.is_absolute() or name.startswith(".") or in_a_folder):
        raise InputError(f"There is no folder {name}. Check the path.")
    return name


def load_checkpoint(name: str) -> tuple[RegForConditionalGeneration, RegProcessor]:
    """Runs none of the checkpoint's own code, and refuses weights that do not fit."""
    for file in (Path(name, own) for own in SETTINGS if Path(name).is_dir()):
        if not file.exists() or not isinstance(load_json(file), dict):
            raise InputError(f"{file} is missing or damaged. {_RESTORE}")
    with fetching(name), without_progress_bars():
        kind = PreTrainedConfig.get_config_dict(name)[0].get("model_type")
        if kind != RegConfig.model_type:
            raise InputError(f"'{name}' is not a model of this package. Give one that is.")
        try:
            model, found = RegForConditionalGeneration.from_pretrained(
                name, output_loading_info=True, use_safetensors=True
            )
        except SafetensorError as error:
            raise InputError(
                f"The weights of '{name}' are damaged. Copy its model.safetensors again."
            ) from error
        processor = RegProcessor.from_pretrained(name, trust_remote_code=False)
    if unmatched := sorted([*found["missing_keys"], *found["unexpected_keys"]]):
        raise InputError(
            f"The weights of '{name}' do not fit its config.json ({unmatched[0]}, for one). "
            f"{_RESTORE}"
        )
    _check_tokens(name, model, processor.tokenizer)
    return model.eval(), processor


def _check_tokens(name: str, model: RegForConditionalGeneration, tokenizer: Any) -> None:
    """With another model's vocabulary, every word would be another."""
    config, generation = model.config, model.generation_config
    fits = {
        "tokenizer.json": len(tokenizer) == config.vocab_size,
        "tokenizer_config.json": tokenizer.sep_token_id == config.eos_token_id,
        "generation_config.json": generation.decoder_start_token_id == tokenizer.cls_token_id,
    }
    for file, does_fit in fits.items():
        if not does_fit:
            raise InputError(f"The {file} of '{name}' does not fit its config.json. {_RESTORE}")


def _saved_names() -> list[str]:
    code = [file.name for file in MODEL_CODE.glob("[!_]*.py")]
    return [*SETTINGS, *code, "model.safetensors", TRAINING_IMAGES]


def _setting(file: Path, key: str) -> Any:
    with suppress(InputError, OSError, AttributeError):
        return load_json(file).get(key)
    return None


def checkpoint_files(folder: Path) -> Iterator[Path]:
    """What `save_checkpoint` wrote there. Nothing, if the folder is no checkpoint of ours."""
    if _setting(folder / "config.json", "model_type") == RegConfig.model_type:
        yield from (folder / name for name in (*_saved_names(), "README.md"))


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
