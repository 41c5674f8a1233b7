"""A vision-language model with a PEFT adapter, which is merged into its weights."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors import safe_open

from modeling_reg.checkpoints.adapters import ADAPTER_WEIGHTS, Adapter, Prompting
from modeling_reg.checkpoints.bundle import locate
from modeling_reg.checkpoints.loading import saved_config
from modeling_reg.checkpoints.names import ADAPTER_CONFIG, RUN_RECORD
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import at_revision, fetching, split_revision
from modeling_reg.speakers.abilities import AdditiveBlocks, AttentionValues
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.precision.arithmetic import quantization_of
from modeling_reg.speakers.vlm.fingerprint import stored_digests
from modeling_reg.speakers.vlm.loading import load_vlm, weights_dtype, with_defaults
from modeling_reg.speakers.vlm.speaker import VlmSpeaker

logger = logging.getLogger(__name__)


def load_base(adapter: Adapter, device: torch.device, options: SpeakerOptions) -> VlmSpeaker:
    """With the adapter's prompt and processor options, where `options` give no others."""
    trained = adapter.training
    options = with_defaults(options, trained.saved_with or trained.prompting)
    try:
        source = locate(adapter.base)
        source = source if Path(source).is_dir() else at_revision(source, adapter.base_revision)
        saved = saved_config(source)
    except InputError as error:
        raise InputError(f"'{adapter.name}' is an adapter for {adapter.base}. {error}") from error
    speaker = load_vlm(source, saved, device, options)
    _check_base(adapter, speaker)
    used = Prompting(speaker.prompt.template, speaker.processor_options)
    if trained.prompt and used != trained.prompting:
        logger.warning(
            f"{adapter.name} was trained with another prompt or other processor options: "
            f"{trained.prompt} {trained.processor_options or ''}"
        )
    return speaker


def base_digests(base: VlmSpeaker) -> dict[str, str]:
    """Of the very files that it was loaded from."""
    commit = None if Path(base.name).is_dir() else base.commit
    return stored_digests(at_revision(base.name, commit), base.processor)


def _check_base(adapter: Adapter, base: VlmSpeaker) -> None:
    """An adapter fits any weights of the right shapes, and on others it says nonsense."""
    fault = f"{adapter.base} is not the model that '{adapter.name}' was trained on"
    remedy = f"Put that model's folder or Hub id in the adapter's {ADAPTER_CONFIG}."
    if recorded := adapter.training.base_digests:
        digests = base_digests(base)
        if changed := [part for part in digests if recorded.get(part) != digests[part]]:
            raise InputError(f"{fault}: it has changed in its {' and '.join(changed)}. {remedy}")
    elif not base.commit and (trained_on := adapter.base_fingerprint):
        is_comparable = base.model.dtype == weights_dtype(trained_on.precision)
        if is_comparable and trained_on.fingerprint != base.model_fingerprint:
            raise InputError(
                f"{fault}. {remedy} If only transformers has been upgraded since, move "
                f"{RUN_RECORD} out of the adapter's folder."
            )


def with_adapter(model: Any, adapter: Adapter, trainable: bool = False) -> PeftModel:
    """PEFT passes over weights that fit no layer, which would leave the model untuned."""
    with fetching(adapter.name), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found missing adapter keys")
        adapted = PeftModel.from_pretrained(
            model, adapter.folder, is_trainable=trainable, torch_device=str(model.device)
        )
    wanted = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    with safe_open(adapter.folder / ADAPTER_WEIGHTS, "pt") as file:
        saved = file.keys()
    if sum("lora_" in name for name in saved) != sum("lora_" in name for name in wanted) or any(
        "lora_B" in name and not weights.any() and name not in saved
        for name, weights in wanted.items()
    ):
        raise InputError(
            f"The weights of '{adapter.name}' do not fit {adapter.base}. Check its base model."
        )
    return adapted


def load_adapted(
    name: str, saved: Mapping[str, Any], device: torch.device, options: SpeakerOptions
) -> VlmSpeaker:
    """`saved` is its adapter_config.json."""
    if saved["peft_type"] != "LORA":
        raise InputError(f"'{name}' is a {saved['peft_type']} adapter. Give a LoRA adapter.")
    adapter = Adapter.read(name, saved)
    speaker = load_base(adapter, device, options)
    adapted = with_adapter(speaker.model, adapter)  # in place
    if quantization_of(speaker.model):  # merging would round most of the adapter away
        speaker.unsupported = {*speaker.unsupported, AttentionValues, AdditiveBlocks}
    else:
        with fetching(name):
            adapted.merge_and_unload(safe_merge=True)
    vars(speaker).pop("model_fingerprint", None)  # which was the base's
    speaker.name, speaker.adapter = split_revision(name)[0], adapter
    return speaker
