"""A model and its processor: from a folder or a Hub id, or untrained from a configuration."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    PreTrainedConfig,
)

from modeling_reg.checkpoints.adapters import adapter_config
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import fetching, on_hub, without_progress_bars
from modeling_reg.core.limits import load_json
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.image_processing_reg import RegImageProcessor
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

SETTINGS = (
    "config.json", "generation_config.json", "processor_config.json", "tokenizer.json",
    "tokenizer_config.json",
)  # fmt: skip
_RESTORE = "Restore the files that were saved together."

# Known to the Auto classes, ours need no `trust_remote_code`.
AutoConfig.register(RegConfig.model_type, RegConfig, exist_ok=True)
AutoModelForImageTextToText.register(RegConfig, RegForConditionalGeneration, exist_ok=True)
AutoImageProcessor.register(
    RegConfig,
    image_processor_classes={"pil": RegImageProcessor, "torchvision": RegImageProcessor},
    exist_ok=True,
)
AutoProcessor.register(RegConfig, RegProcessor, exist_ok=True)

BERT = "google-bert/bert-base-uncased"
MAX_NEW_TOKENS = 20


def saved_config(name: str) -> dict[str, Any]:
    """The config.json of any model. An adapter has none, and gives its adapter_config.json."""
    if adapter := adapter_config(name):
        return adapter
    file = Path(name, "config.json")
    if file.is_file() and not isinstance(load_json(file), dict):
        raise InputError(f"{file} is missing or damaged. {_RESTORE}")
    repository, hub_keywords = on_hub(name)
    with fetching(name):
        return PreTrainedConfig.get_config_dict(repository, **hub_keywords)[0]


def is_reg_config(config: dict[str, Any]) -> bool:
    return config.get("model_type") == RegConfig.model_type


def load_checkpoint(name: str) -> tuple[RegForConditionalGeneration, RegProcessor]:
    """Runs none of the checkpoint's own code, and refuses weights that do not fit."""
    for file in (Path(name, setting) for setting in SETTINGS if Path(name).is_dir()):
        if not file.exists() or not isinstance(load_json(file), dict):
            raise InputError(f"{file} is missing or damaged. {_RESTORE}")
    repository, hub_keywords = on_hub(name)
    with fetching(name), without_progress_bars():
        if not is_reg_config(saved_config(name)):
            raise InputError(f"'{name}' is not a model of this package. Give one that is.")
        try:
            model, loading_info = RegForConditionalGeneration.from_pretrained(
                repository, output_loading_info=True, use_safetensors=True, **hub_keywords
            )
        except SafetensorError as error:
            raise InputError(
                f"The weights of '{name}' are damaged. Copy its model.safetensors again."
            ) from error
        processor = RegProcessor.from_pretrained(
            repository, trust_remote_code=False, **hub_keywords
        )
    if unmatched := sorted([*loading_info["missing_keys"], *loading_info["unexpected_keys"]]):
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


def bert_tokenizer() -> Any:
    with fetching(BERT):
        return AutoTokenizer.from_pretrained(BERT, **on_hub(BERT)[1])


def assemble(config: RegConfig, tokenizer: Any) -> tuple[RegForConditionalGeneration, RegProcessor]:
    """An untrained model and its processor. The tokeniser sets the config's vocabulary."""
    tokenizer.model_max_length = config.max_position_embeddings
    config.vocab_size, config.pad_token_id = len(tokenizer), tokenizer.pad_token_id
    config.decoder_start_token_id = tokenizer.cls_token_id
    config.eos_token_id = tokenizer.sep_token_id
    model = RegForConditionalGeneration(config)
    generation = model.generation_config
    generation.max_length = min(MAX_NEW_TOKENS + 1, config.max_position_embeddings)
    generation.suppress_tokens = sorted(set(tokenizer.all_special_ids) - {config.eos_token_id})
    generation._from_model_config = False
    image_processor = RegImageProcessor(
        config.image_size,
        config.grid_size,
        config.partitions or (),
        config.extra_partitions,
        config.stretch_views,
    )
    return model, RegProcessor(image_processor, tokenizer, config.styles or ())
