"""From what the user typed after --model to a speaker. The one file that knows the families."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor, PreTrainedModel

from dataset_scripts.exports.annotations import ChatStyle
from modeling_reg.checkpoints.adapters import is_adapter
from modeling_reg.checkpoints.bundle import locate
from modeling_reg.checkpoints.loading import is_reg_config, load_checkpoint, saved_config
from modeling_reg.checkpoints.names import BUNDLED
from modeling_reg.core.devices import pick_device
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import at_revision, fetching, on_hub
from modeling_reg.speakers.abilities import Pretrained
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.borrowing import bare, borrowed, check_followed, modules_of, unwrapped
from modeling_reg.speakers.options import PRECISIONS, SpeakerOptions, load_plugins
from modeling_reg.speakers.precision.speed import warn_if_slower
from modeling_reg.speakers.reg.speaker import RegSpeaker


@dataclass(frozen=True)
class ModelSource:
    """The model that was asked for. No file is looked for until a family asks."""

    name: str
    device: torch.device
    options: SpeakerOptions

    @cached_property
    def path(self) -> str:
        """A folder, or a Hub id with its revision."""
        return at_revision(locate(self.options.model), self.options.revision)

    @cached_property
    def config(self) -> dict[str, Any]:
        return saved_config(self.path)


def _load_reg(source: ModelSource) -> Speaker | None:
    if not is_reg_config(source.config):
        return None
    network, processor = load_checkpoint(source.path)
    network = network.float().to(source.device)
    return RegSpeaker(network, processor, source.name, source.options.precision, source.path)


def _load_adapter(source: ModelSource) -> Speaker | None:
    if not is_adapter(source.config):
        return None
    from modeling_reg.speakers.vlm.adapters import load_adapted

    return load_adapted(source.path, source.config, source.device, source.options)


def _load_vlm(source: ModelSource) -> Speaker:
    """Takes whatever is left, and says why if that is no vision-language model."""
    from modeling_reg.speakers.vlm.loading import load_any_vlm

    return load_any_vlm(source.path, source.config, source.device, source.options)


FAMILIES: dict[str, Callable[[ModelSource], Speaker | None]] = {
    "vlm": _load_vlm,
    "adapter": _load_adapter,
    "reg": _load_reg,
}
"""Each loads a model, or gives None if it is not of that family. Later entries are asked first."""


def open_speaker(options: SpeakerOptions) -> Speaker:
    """One of the models of `inference.models.load_models`, which is what commands call."""
    load_plugins(options.plugins)
    if given := options.in_memory:
        return speaker_of(given.model, given.processor, options, given.precision, given.source)
    if options.served:
        from modeling_reg.speakers.vlm.prompts import read_prompt
        from modeling_reg.speakers.vlm.served import ServedSpeaker

        return ServedSpeaker(str(options.model), options.served, read_prompt(options.prompt))
    source = ModelSource(options.model or BUNDLED, pick_device(options.device), options)
    warn_if_slower(options.precision, source.device)
    speaker = next(filter(None, (load(source) for load in reversed(FAMILIES.values()))))
    if not isinstance(speaker, Pretrained) and options.precision != speaker.precision:
        raise InputError(f"{source.name} runs in {speaker.precision}. Leave out --precision.")
    return speaker


class PipelineModel(AutoModelForImageTextToText):
    """What `transformers.pipeline` loads a model with: in float32, unless it is given a dtype."""

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dtype") == "auto":
            kwargs["dtype"] = torch.float32
        model = AutoModelForImageTextToText.from_pretrained(name, *args, **kwargs)
        model.pipeline_source = at_revision(
            str(name), None if Path(name).is_dir() else kwargs.get("revision")
        )
        return model


def speaker_of(
    given: Any,
    processor: Any,
    options: SpeakerOptions | None = None,
    precision: str | None = None,
    source: str | None = None,
) -> Speaker:
    """From the fields of an `InMemory`. Run it within `borrowing.in_use`."""
    model, options = unwrapped(given), options or SpeakerOptions()
    if isinstance(model, type) and issubclass(model, Speaker):
        raise InputError(f"{model.__name__} is a class. Give an instance: {model.__name__}().")
    if not isinstance(model, Speaker | PreTrainedModel):
        raise InputError(
            f"The model is a {type(model).__name__}. Give a folder, a Hub id, a model of "
            "transformers, a PeftModel around one, or an instance of Speaker."
        )
    _check_device(model, options.device)
    if isinstance(model, Speaker):
        _check_speaker(model, precision, processor is not None or bool(options.vlm_flags))
        return model
    name = model.name_or_path or type(model).__name__
    from modeling_reg.speakers.vlm.loading import held_dtype, is_repainted, vlm_of

    _check_precision(held_dtype(model), precision)
    check_followed(model, is_repainted(model.config.model_type))
    processor = processor or _saved_processor(model, options.trust_remote_code)
    with borrowed(given), bare(model):
        if not is_reg_config(model.config.to_dict()):
            return vlm_of(model, processor, options, name, source)
        options.refuse_vlm_flags(name)
        if not hasattr(processor, "styles") or len(processor.tokenizer) != model.config.vocab_size:
            raise InputError(f"The processor is not that of {name}. Give its own RegProcessor.")
        return RegSpeaker(model, processor, name, options.precision)


def _check_speaker(speaker: Speaker, precision: str | None, is_prompted: bool) -> None:
    for name in ("name", "fingerprint"):
        if not isinstance(value := getattr(speaker, name), str):
            raise InputError(f"{type(speaker).__name__}.{name} is {value!r:.60}. Give a text.")
    for name in ("encode", "tokenize", "generate", "log_probs"):
        # These are common names, which a subclass may have taken for something else.
        wanted = [*inspect.signature(getattr(Speaker, name)).parameters][1:]
        try:
            inspect.signature(getattr(speaker, name)).bind(*wanted)
        except TypeError:
            raise InputError(
                f"{speaker.name}.{name} replaces Speaker.{name}({', '.join(wanted)}), and takes "
                "other arguments. Rename it."
            ) from None
    if precision not in (None, speaker.precision):
        raise InputError(f"{speaker.name} runs in {speaker.precision}. Leave out precision.")
    if is_prompted:
        raise InputError(
            "A Speaker prepares its own input. Leave out processor, prompt and processor_options."
        )


def _check_device(model: Any, asked: Any) -> None:
    if asked is None:
        return
    if isinstance(asked, int):  # as transformers' pipelines count them
        asked = f"cuda:{asked}" if asked >= 0 else "cpu"
    asked = torch.device(asked)
    weights = (weight for module in modules_of(model) for weight in module.parameters(False))
    held = next((weight.device for weight in weights), torch.device("cpu"))
    if asked.type != held.type or asked.index not in (None, held.index or 0):
        raise InputError(
            f"The model is on {held}, and stays there. Leave out device, or call "
            f'model.to("{asked}") first.'
        )


def _check_precision(dtype: torch.dtype, asked: str | None) -> None:
    held = str(dtype).removeprefix("torch.")
    if held not in PRECISIONS:
        raise InputError(f"The model's weights are {held}. Call model.float() first.")
    if held != "float32" and asked not in (None, held):
        raise InputError(
            f"The model was loaded in {held}. For {asked}, load it in float32, or else leave out "
            "precision."
        )


def _saved_processor(model: Any, trust_remote_code: bool) -> Any:
    remedy = "Give it as processor=."
    if not (name := model.name_or_path):
        raise InputError(f"The model was loaded from no files, so it has no processor. {remedy}")
    commit = None if Path(name).is_dir() else getattr(model.config, "_commit_hash", None)
    repository, how = on_hub(at_revision(name, commit))
    try:
        with fetching(name):
            return AutoProcessor.from_pretrained(
                repository, trust_remote_code=trust_remote_code, **how
            )
    except InputError as error:
        raise InputError(f"No processor could be loaded from '{name}'. {remedy}") from error


def chat_style_of(coordinates: str | None, pixels: tuple[int, int]) -> ChatStyle:
    """From what the user typed after --coordinates."""
    from modeling_reg.speakers.vlm.export_boxes import chat_style

    return chat_style(coordinates or "xyxy-1000", pixels)
