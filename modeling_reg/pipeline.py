"""The transformers pipeline: image and box in, expression and readouts out."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

from transformers import Pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from dataset_scripts.hub_access import HubAccess
from dataset_scripts.options import options_of
from dataset_scripts.records import Referent
from modeling_reg.attribution.result import Description
from modeling_reg.checkpoints.finding import locate
from modeling_reg.describer import Describer
from modeling_reg.items import KeyCheck, batches, referents_of
from modeling_reg.listeners.loading import named_listener
from modeling_reg.model.errors import InputError
from modeling_reg.report.results import Result, Results
from modeling_reg.settings import Settings, refuse_unknown
from modeling_reg.speakers.loading import DTYPE_KEYWORDS, PipelineModel, load_speaker, speaker_of
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.seam import Speaker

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
        own = {name: kwargs.pop(name) for name in OF_ANY_MODEL if name in kwargs}
        reranker = kwargs.pop(RERANKER, None)
        super().__init__(*args, **kwargs)
        if speaker is None:
            speaker = speaker_of(self.model, self.processor, **own)
        beside = SpeakerOptions(device=self.device, precision=speaker.compute_precision)
        self.describer = Describer(speaker, named_listener(reranker, beside), portraits=True)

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
        check = KeyCheck(
            self._in_force(options, size), self.describer.speaker.info.extra_partitions
        )
        referents = (check(referent) for item in items for referent in referents_of(item))
        self.describer.memory.kept.clear()  # the model may have been trained or moved meanwhile
        self.describer.speaker.forget()
        shown = {"conditions": Settings.from_options(options).caption()}
        was_training, results = self.model.training, Results()
        self.model.eval()
        try:
            for batch in batches(referents, size):
                results += self.run_single(batch, {}, options, shown)
        finally:
            self.model.train(was_training)
        return results

    def _in_force(self, options: dict[str, Any], size: int) -> dict[str, Any]:
        """Every option with its value in this call, the defaults included."""
        values = Settings.from_options(options).fitted(self.describer.speaker.info).to_options()
        given = {name: value for name, value in options.items() if value is not None}
        return values | given | {"batch_size": size}

    def preprocess(self, referents: list[Referent]) -> list[Referent]:
        return referents

    def forward(self, referents: list[Referent], **options: Any) -> list[Description]:
        """The stock one searches each item for tensors, and so n boxes n times over."""
        with self.device_placement(), self.get_inference_context()():
            return self._forward(referents, **options)

    def _forward(self, referents: list[Referent], **options: Any) -> list[Description]:
        """An item with an `expression` has that text read out, and nothing generated."""
        given = [None if (text := row.get("expression")) is None else [text] for row in referents]
        return [
            only for (only,) in self.describer.run(referents, given, Settings.from_options(options))
        ]

    def postprocess(self, descriptions: list[Description], conditions: str = "") -> list[Result]:
        return [Result.of(item, conditions) for item in descriptions]

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """A whole checkpoint; the stock method would leave the processor out."""
        self.describer.speaker.save(Path(save_directory))


def load_pipeline(
    model: str | Path | None = None, device: Any = None, **options: Any
) -> RegPipeline:
    """The bundled model, or a folder or Hub id. `options` say how a vision-language model is
    loaded and prompted, or else become the defaults of every call.
    """
    loading = {name: options.pop(name) for name in LOADING if name in options}
    with HubAccess.taken_from(options).applied():
        return _pipeline_of(load_speaker(model, device, **loading), options)


def _pipeline_of(speaker: Speaker, options: dict[str, Any]) -> RegPipeline:
    if speaker.model is None:
        raise InputError(f"{speaker.name} is no model of transformers, which a pipeline needs.")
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
