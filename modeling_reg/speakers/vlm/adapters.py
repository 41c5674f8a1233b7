"""A vision-language model with a PEFT adapter, which is merged into its weights."""

import logging
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors import safe_open

from dataset_scripts.hub_access import at_revision, split_revision
from modeling_reg.checkpoints.adapters import ADAPTER_WEIGHTS, Adapter
from modeling_reg.checkpoints.finding import locate
from modeling_reg.checkpoints.hub import fetching
from modeling_reg.checkpoints.loading import saved_config
from modeling_reg.model.errors import InputError
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.vlm.loading import load_vlm
from modeling_reg.speakers.vlm.speaker import VlmSpeaker

logger = logging.getLogger(__name__)


def load_base(adapter: Adapter, device: torch.device, options: SpeakerOptions) -> VlmSpeaker:
    """With the adapter's prompt and processor options, where `options` give no others."""
    trained = adapter.training
    given = {**trained.processor_options, **(options.processor_options or {})}
    prompt = trained.prompt if options.prompt is None else options.prompt
    own = replace(options, prompt=prompt, processor_options=given)
    try:
        source = locate(adapter.base)
        source = source if Path(source).is_dir() else at_revision(source, adapter.base_revision)
        saved = saved_config(source)
    except InputError as error:
        raise InputError(f"'{adapter.name}' is an adapter for {adapter.base}. {error}") from error
    speaker = load_vlm(source, saved, device, own)
    if trained.prompt and (speaker.prompt.template, given) != (
        trained.prompt,
        trained.processor_options,
    ):
        logger.warning(
            f"Warning: {adapter.name} was trained with another prompt or other processor options: "
            f"{trained.prompt} {trained.processor_options or ''}"
        )
    return speaker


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
    with fetching(name):
        with_adapter(speaker.model, adapter).merge_and_unload(safe_merge=True)  # in place
    speaker.name, speaker.adapter = split_revision(name)[0], adapter
    return speaker
