"""The models of a command: which they are, and loading them. Needs no torch until they load."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from modeling_reg.checkpoints.names import (
    BUNDLED,
    BUNDLED_LISTENER,
    bundle_named,
    check_revision,
    checked_model,
)
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import HubAccess
from modeling_reg.core.options import Option, build_options, options_of, values_by_path
from modeling_reg.listeners.base import Listener
from modeling_reg.listeners.exact import EXACT
from modeling_reg.listeners.loading import BoxListener, open_listener
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.options import InMemory, SpeakerOptions, plugin_files, take_precision
from modeling_reg.speakers.vlm.prompts import read_prompt

ListenerName = Annotated[
    str | None,
    Option("Picks the object that is meant: 'bundled-listener', any model, or 'exact' for scenes."),
]
RerankerName = Annotated[
    str | None,
    Option("The listener that chooses under rerank. Default: the model itself.", panel="Decoding"),
]


def check_reranking(rerank_listener: str | None, *decodings: str) -> None:
    if rerank_listener is not None and "rerank" not in decodings:
        raise InputError("--rerank-listener is for --decoding rerank. Add that, or leave it out.")


@dataclass(frozen=True)
class ModelOptions:
    """Making it refuses all that shows in the names and the files, before any model loads.

    The flags for vision-language models are the first model's. Others may have got them too, and
    then it is enough that one of them is such a model.
    """

    speakers: Sequence[SpeakerOptions] = ()
    listener: SpeakerOptions | None = None
    reranker: SpeakerOptions | None = None
    prompts_listeners: bool = False  # flags were given that are for the listeners alone

    def __post_init__(self) -> None:
        for options in self.all:
            if not options.served:
                checked_model(name := options.model or BUNDLED)
                check_revision(name, options.revision)
            plugin_files(options.plugins)
        if self.all and not any(options.vlm_flags for options in self.all[1:]):
            first = self.all[0]
            if not first.in_memory and (bundle := bundle_named(first.model or BUNDLED)):
                first.refuse_vlm_flags(bundle)  # no bundle is prompted
        for options in self.all:
            if options.prompt is not None:
                read_prompt(options.prompt)

    @property
    def all(self) -> list[SpeakerOptions]:
        return [*self.speakers, *filter(None, (self.listener, self.reranker))]


@dataclass(frozen=True)
class Models:
    speakers: Sequence[Speaker]
    listener: Listener | None
    reranker: Listener | None

    @property
    def speaker(self) -> Speaker:
        return self.speakers[0]


def load_models(options: ModelOptions, share_crops: bool = True) -> Models:
    """With `share_crops`, a crop that a listener and the first speaker see alike is seen once."""
    speakers = [*map(_open_speaker, options.speakers)]
    listener = open_listener(options.listener) if options.listener else None
    reranker = listener if options.reranker == options.listener else None
    if options.reranker and not reranker:
        reranker = open_listener(options.reranker)
    listeners = [*filter(None, (listener, reranker))]
    _refuse_unfollowed(options, speakers, listeners)
    if speakers and share_crops and not options.speakers[0].in_memory:  # which may have hooks
        for sharer in listeners:
            sharer.share_with(speakers[0])
    return Models(speakers, listener, reranker)


def _open_speaker(options: SpeakerOptions) -> Speaker:
    from modeling_reg.speakers.loading import open_speaker

    return open_speaker(options)


def _refuse_unfollowed(
    options: ModelOptions, speakers: Sequence[Speaker], listeners: Sequence[Listener]
) -> None:
    """Only a loaded model shows whether it takes a prompt."""
    if options.prompts_listeners and not any(listener.prompt_name for listener in listeners):
        raise InputError(
            "--listener-prompt and --listener-processor-option are for a --listener that "
            "is a vision-language model. Leave them out."
        )
    models: list[Speaker | Listener] = [*speakers, *listeners]
    pairs = zip(options.all, models, strict=True)
    if models and not any(asked.vlm_flags and model.prompt_name for asked, model in pairs):
        options.all[0].refuse_vlm_flags(models[0].name)


def load_speaker(model: Any = None, device: Any = None, **keywords: Any) -> Speaker:
    """One speaker alone, of a name or an `InMemory`. `keywords` are the other `SpeakerOptions`, or
    `DTYPE_KEYWORDS`.
    """
    in_memory = model if isinstance(model, InMemory) else None
    precision = take_precision(keywords)
    keywords |= {"model": None if in_memory else model, "device": device, "precision": precision}
    values = values_by_path(SpeakerOptions, keywords) | {("in_memory",): in_memory}
    options = build_options(SpeakerOptions, values)
    return load_models(ModelOptions([options])).speaker


def load_listener(
    model: str | Path | None = None, device: Any = None, **options: Any
) -> BoxListener:
    """Load a listener, which picks the box that an expression means.

    Example:
        >>> boxes = [[12, 40, 200, 150], [230, 35, 180, 160]]
        >>> load_listener().hear("photo.jpg", boxes, "left bike")["probabilities"]

    Args:
        model: "bundled-listener" (the default), a folder like it, or any model that `load_pipeline`
            takes by name. Such a model picks the box for which it would most likely say the
            expression.
        device, **options: As in `load_pipeline`.
    """
    hub = HubAccess.taken_from(options)
    if unknown := sorted(options.keys() - options_of(SpeakerOptions)):
        raise InputError(
            f"Unknown option {unknown[0]}. A listener takes a model's loading options."
        )
    if model == EXACT:
        raise InputError(f"'{EXACT}' is for --listener, on the synthetic scenes. Give a model.")
    options |= {"model": model or BUNDLED_LISTENER, "device": device}
    asked = build_options(SpeakerOptions, values_by_path(SpeakerOptions, options))
    with hub.applied():
        listener = load_models(ModelOptions(listener=asked)).listener
    assert listener
    return BoxListener(listener)
