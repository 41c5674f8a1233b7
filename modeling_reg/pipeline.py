"""The transformers pipeline: image and box in, expression and readouts out."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import torch
from transformers import Pipeline, PreTrainedConfig, PreTrainedModel
from transformers.pipelines import PIPELINE_REGISTRY

from modeling_reg.attribution.result import Description
from modeling_reg.checkpoints.bundle import locate
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import HubAccess
from modeling_reg.core.options import options_of
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import ModelOptions, load_models, load_speaker
from modeling_reg.inference.requests import KeyCheck, Request, batches, split_by_box
from modeling_reg.inference.settings import Settings, refuse_unknown
from modeling_reg.report.pipeline_result import Result, Results
from modeling_reg.speakers.abilities import Pretrained
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.loading import PipelineModel, speaker_of
from modeling_reg.speakers.options import DTYPE_KEYWORDS, SpeakerOptions

TASK = "referring-expression-generation"
BATCH_SIZE = 8
RERANKER = "rerank_listener"
# These also hold for a model that is loaded already.
OF_ANY_MODEL = ("prompt", "processor_options", "precision", *DTYPE_KEYWORDS)
LOADING = [
    *(name for name in options_of(SpeakerOptions) if name not in ("model", "device", "plugins")),
    *DTYPE_KEYWORDS,
]


class RegPipeline(Pipeline):
    """Always returns a list with one result per box. docs/python.md lists the options."""

    _load_processor = True
    _load_image_processor = _load_video_processor = False
    _load_feature_extractor = _load_tokenizer = False

    def __init__(self, *args: Any, speaker: Speaker | None = None, **kwargs: Any) -> None:
        loading = {name: kwargs.pop(name) for name in OF_ANY_MODEL if name in kwargs}
        reranker = kwargs.pop(RERANKER, None)
        super().__init__(*args, **kwargs)
        if speaker is None:
            speaker = speaker_of(self.model, self.processor, **loading)
        precision = speaker.compute_precision if isinstance(speaker, Pretrained) else "float32"
        beside = SpeakerOptions(device=self.device, precision=precision).beside(reranker)
        listener = load_models(ModelOptions(reranker=beside)).reranker
        self.describer = Describer(speaker, listener, thumbnails=True)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        if fixed := [name for name in options if name in (*LOADING, RERANKER)]:
            raise InputError(f"{fixed[0]} is fixed when the model loads. Give it to load_pipeline.")
        refuse_unknown(options)
        return {}, options, {}

    def __call__(
        self,
        inputs: Mapping[str, Any] | Iterable[Mapping[str, Any]],
        batch_size: int | None = None,
        **options: Any,
    ) -> Results:
        # The stock batching pads tensors of single items; here a batch is the unit of work.
        size = (self._batch_size or BATCH_SIZE) if batch_size is None else batch_size
        if size < 1:
            raise InputError("batch_size must be at least 1.")
        options = self._forward_params | self._sanitize_parameters(**options)[1]
        is_many = isinstance(inputs, Iterable | Sized)  # torch's datasets have only a length
        items: Any = inputs if is_many else [inputs]
        items = [inputs] if isinstance(inputs, Mapping) else items
        speaker, settings = self.describer.speaker, Settings.from_keywords(options)
        check = KeyCheck(self._in_force(settings, options, size), speaker.info.extra_partitions)
        requests = (Request.of_item(check(box)) for item in items for box in split_by_box(item))
        self.describer.cache.kept.clear()  # the model may have been trained or moved meanwhile
        if isinstance(speaker, Pretrained):
            speaker.clear_caches()
        shown = {"conditions": settings.caption()}
        was_training, results = self.model.training, Results()
        if any(module.training for module in self.model.modules()):  # switching takes longer
            self.model.eval()
        try:
            for batch in batches(requests, size):
                results += self.run_single(batch, {}, {"settings": settings}, shown)
        finally:
            if was_training:
                self.model.train()
        return results

    def _in_force(self, settings: Settings, options: dict[str, Any], size: int) -> dict[str, Any]:
        """Every option with its value in this call, the defaults included."""
        values = settings.fitted(self.describer.speaker).to_keywords()
        given = {name: value for name, value in options.items() if value is not None}
        return values | given | {"batch_size": size}

    def preprocess(self, requests: list[Request]) -> list[Request]:
        return requests

    def forward(self, requests: list[Request], settings: Settings) -> list[Description]:
        """The stock one searches each item for tensors, and so n boxes n times over."""
        with self.device_placement(), self.get_inference_context()():
            return self._forward(requests, settings)

    def _forward(self, requests: list[Request], settings: Settings) -> list[Description]:
        return [only for (only,) in self.describer.run(requests, settings)]

    def postprocess(self, descriptions: list[Description], conditions: str = "") -> list[Result]:
        return [Result.of(item, conditions) for item in descriptions]

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """A whole checkpoint; the stock method would leave the processor out."""
        if not isinstance(speaker := self.describer.speaker, Pretrained):
            raise InputError(
                f"{speaker.name} is no model of transformers. Save it with its own code."
            )
        speaker.save(Path(save_directory))


def load_pipeline(
    model: str | Path | None = None, device: Any = None, **options: Any
) -> RegPipeline:
    """The bundled model, or a folder or Hub id. `options` say how a vision-language model is
    loaded and prompted, or else become the defaults of every call.
    """
    loading = {name: options.pop(name) for name in LOADING if name in options}
    with HubAccess.taken_from(options).applied():
        return _pipeline_of(load_speaker(model, device, **loading), options)


class _NoModel(PreTrainedModel):
    """`Pipeline` must hold a model of transformers, which a speaker need not be."""

    def __init__(self) -> None:
        super().__init__(PreTrainedConfig())
        self.anchor = torch.nn.Parameter(torch.empty(0))  # which gives it a device and a dtype


def _pipeline_of(speaker: Speaker, options: dict[str, Any]) -> RegPipeline:
    if not isinstance(speaker, Pretrained):
        return RegPipeline(_NoModel(), speaker=speaker, task=TASK, device="cpu", **options)
    parts = {"processor": speaker.processor, "task": TASK, "device": speaker.model.device}
    if getattr(speaker.model, "hf_device_map", None):
        del parts["device"]
    return RegPipeline(speaker.model, speaker=speaker, **parts, **options)


class _DefaultModel:
    """Unpacks as a name and a revision. Only then is the bundle assembled, which may download."""

    def __iter__(self) -> Iterator[str | None]:
        return iter((locate(None), None))


PIPELINE_REGISTRY.register_pipeline(
    TASK, RegPipeline, PipelineModel, {"model": _DefaultModel()}, "multimodal"
)
