"""The transformers pipeline: image and box in, expression and readouts out."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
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
from modeling_reg.speakers.borrowing import borrowed, has_adapter_layers, in_use
from modeling_reg.speakers.loading import PipelineModel
from modeling_reg.speakers.options import DTYPE_KEYWORDS, InMemory, SpeakerOptions

TASK = "referring-expression-generation"
BATCH_SIZE = 8
RERANKER = "rerank_listener"
LOADING = [
    *(name for name in options_of(SpeakerOptions) if name not in ("model", "device", "plugins")),
    *DTYPE_KEYWORDS,
]


class RegPipeline(Pipeline):
    """The pipeline that `load_pipeline` gives.

    Once `load_pipeline` has been imported,
    `transformers.pipeline("referring-expression-generation")` builds one too. An adapter from
    `refexp train` needs `load_pipeline`, which brings its prompt.
    """

    _load_processor = True
    _load_image_processor = _load_video_processor = False
    _load_feature_extractor = _load_tokenizer = False

    def __init__(self, model: Any, task: str = TASK, device: Any = None, **kwargs: Any) -> None:
        """`model` is a name, or an object as `load_pipeline` and `transformers.pipeline` give."""
        loading = {name: kwargs.pop(name) for name in (*LOADING, "processor") if name in kwargs}
        in_memory = InMemory.taken_from(loading := loading | {"model": model})
        if in_memory and (source := getattr(model, "__dict__", {}).pop("pipeline_source", None)):
            # transformers has just loaded it, and leaves placing it to the pipeline.
            Pipeline.__init__(self, model, device=device)
            in_memory, device = replace(in_memory, source=source), None
        self._given, reranker = in_memory and model, kwargs.pop(RERANKER, None)
        with borrowed(model), torch.random.fork_rng(devices=[]):  # building layers draws numbers
            speaker = load_speaker(in_memory or loading.pop("model"), device, **loading)
            network, processor, precision = _NoModel(), None, "float32"
            if isinstance(speaker, Pretrained):
                network, processor = speaker.model, speaker.processor
                precision = speaker.compute_precision
            device = None if getattr(network, "hf_device_map", None) else network.device
            super().__init__(network, processor=processor, task=task, device=device, **kwargs)
            beside = SpeakerOptions(device=self.device, precision=precision).beside(reranker)
            listener = load_models(ModelOptions(reranker=beside)).reranker
        self._rounded_from = None if precision == "float32" else network.dtype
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
        """Describe one item or any iterable of them, and return a `Result` for each box or
        question.

        An item is a dict, such as a row of `load_referents`. A key that seems meant to change the
        result but would not, such as a misspelt one, is refused.

        Item keys:
            image: A path, bytes, a PIL image or an array.
            images: Several images in place of `image`, for an item without a box.
            box, bbox: x, y, width and height, in pixels of the upright image.
            boxes: Several boxes in place of `box`. Each is a distractor of the others (of the
                nearest 128).
            distractors: The boxes that the expression must not fit. By default they are the item's
                `objects` of its `category`.
            question, partitions: What to ask a vision-language model, and the named parts of the
                input to measure. See docs/how-to/questions.md.
            expression: A text to explain, in place of the model's own.
            foil, regions: Another wording to compare with, and parts of the image whose effect to
                measure. See docs/how-to/describe.md.

        Options:
            method: "both" (the default) gives Shapley values and attention. Name one of the seven
                methods to get it alone.
            style: The training set whose wording to use, from `pipe.model.config.styles`.
            batch_size, max_new_tokens, seed: 8, 20 and 0 by default. A sampled expression depends
                on the seed, the image and the box, and not on the other items.
            decoding, num_beams, lam, rationality, plausibility: How the words are chosen. See
                docs/concepts/decoding.md.
            layers: The layers to average, counted from 0. By default all.
            hide, noise, blur, occlude: Change the input first, as in `hide="context"` or
                `noise={"target": 0.5}`.
            absence: How Shapley values take a partition away: "hide" or "repaint".
            coalitions: How many sets of partitions to try where there are over eight partitions.
            relative_maps: Divide a vision-language model's heat maps by those of a neutral request.
            faithfulness: Test each word's heat map by hiding its strongest cells.
            region_controls: At how many other places a region's shape is tried. By default 3.
        """
        # The stock batching pads tensors of single items; here a batch is the unit of work.
        size = (self._batch_size or BATCH_SIZE) if batch_size is None else batch_size
        if size < 1:
            raise InputError("batch_size must be at least 1.")
        options = self._forward_params | self._sanitize_parameters(**options)[1]
        is_many = isinstance(inputs, Iterable | Sized)  # torch's datasets have only a length
        items: Any = inputs if is_many else [inputs]
        items = [inputs] if isinstance(inputs, Mapping) else items
        speaker, settings = self.describer.speaker, Settings.from_keywords(options)
        if self._rounded_from not in (None, self.model.dtype):
            raise InputError("The model's precision has changed. Call load_pipeline again.")
        self.describer.cache.kept.clear()  # the model may have been trained or moved meanwhile
        shown, results = {"conditions": settings.caption()}, Results()
        with in_use(speaker, self._given):
            in_force = self._in_force(settings, options, size)
            check = KeyCheck(in_force, speaker.info.extra_partitions)
            requests = (Request.of_item(check(box)) for item in items for box in split_by_box(item))
            for batch in batches(requests, size):
                results += self.run_single(batch, {}, {"settings": settings}, shown)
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
        """Save the model with its processor, and any prompt and processor options.

        The precision and the defaults of calls are not saved. An earlier checkpoint in the folder
        is replaced, but no other file.
        """
        if not isinstance(speaker := self.describer.speaker, Pretrained):
            raise InputError(
                f"{speaker.name} is no model of transformers. Save it with its own code."
            )
        is_wrapped = self._given is not None and not self.model._hf_peft_config_loaded
        if is_wrapped and has_adapter_layers(self.model):
            raise InputError(
                "The model has PEFT's layers. Save the PeftModel with its own save_pretrained, or "
                "call merge_and_unload() first."
            )
        speaker.save(Path(save_directory))


def load_pipeline(model: Any = None, device: Any = None, **options: Any) -> RegPipeline:
    """Load a model as a transformers pipeline that describes boxes and explains each word.

    Example:
        >>> pipe = load_pipeline()
        >>> (result,) = pipe({"image": "photo.jpg", "box": [12, 40, 200, 150]})
        >>> result["expression"], result["words"][0]["signed"]

    Args:
        model: A folder, a Hub id, "bundled" (the default) or "bundled-small". It may also be a
            model that you have loaded, or a `Speaker`.
        device: Such as "cuda" or "cpu". By default the best one that is found.
        processor: The processor of a model that you have loaded.
        precision, dtype: "float32" (the default), "bfloat16", "float16" or "int8".
        revision, token, cache_dir: As in `from_pretrained`.
        prompt, processor_options, device_map, trust_remote_code: For a vision-language model. See
            docs/how-to/vlm.md.
        rerank_listener: The listener that chooses under `decoding="rerank"`.
        **options: Any option of a call, which then becomes its default. The arguments above cannot
            change between calls.
    """
    with HubAccess.taken_from(options).applied():
        return RegPipeline(model, device=device, **options)


class _NoModel(PreTrainedModel):
    """`Pipeline` must hold a model of transformers, which a speaker need not be."""

    def __init__(self) -> None:
        super().__init__(PreTrainedConfig())
        self.anchor = torch.nn.Parameter(torch.empty(0))  # which gives it a device and a dtype


class _DefaultModel:
    """Unpacks as a name and a revision. Only then is the bundle assembled, which may download."""

    def __iter__(self) -> Iterator[str | None]:
        return iter((locate(None), None))


PIPELINE_REGISTRY.register_pipeline(
    TASK, RegPipeline, PipelineModel, {"model": _DefaultModel()}, "multimodal"
)
