"""The transformers pipeline: image and box in, expression and readouts out."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import AutoModelForImageTextToText, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from modeling_reg.attribution.result import Description
from modeling_reg.checkpoints.saving import checkpoint_files, refuse_namesakes, save_checkpoint
from modeling_reg.decoding.settings import FLAGS, Decoding
from modeling_reg.describer import Describer, Settings
from modeling_reg.items import KeyCheck, batches, referents_of
from modeling_reg.model.errors import InputError

TASK = "referring-expression-generation"
BATCH_SIZE = 8
DECODING_OPTIONS = tuple(FLAGS)
OPTIONS = (
    "method", "style", "max_new_tokens", "layers", "hide", "noise", "seed", "decoding",
    *DECODING_OPTIONS,
)  # fmt: skip


def build_settings(method: str = "attention", **options: Any) -> Settings:
    options = {name: value for name, value in options.items() if value is not None}
    tuning = {name: options.pop(name) for name in DECODING_OPTIONS if name in options}
    decoding = options.pop("decoding", "beam" if tuning.get("num_beams", 1) > 1 else "greedy")
    for name, single in (("layers", int), ("hide", str)):
        if name in options:
            value = options[name]
            options[name] = (value,) if isinstance(value, single) else tuple(value)  # type: ignore[arg-type]
    if not isinstance(method, str) or not isinstance(options.get("noise", {}), Mapping):
        raise InputError('Give one method, as in method="norm", and noise={"target": 0.5}.')
    noise = tuple(options.pop("noise", {}).items())
    return Settings((method,), decoding=Decoding(decoding, **tuning), noise=noise, **options)


class RegPipeline(Pipeline):
    """Always returns a list with one result per box. docs/python.md lists the options."""

    _load_processor = True
    _load_image_processor = _load_video_processor = False
    _load_feature_extractor = _load_tokenizer = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.describer = Describer(self.model, self.processor)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        if unknown := sorted(set(options) - set(OPTIONS)):
            raise InputError(f"Unknown option {unknown[0]}. Choose from: {', '.join(OPTIONS)}.")
        return {}, options, {}

    def __call__(
        self,
        inputs: Mapping[str, Any] | Iterable[Mapping[str, Any]],
        batch_size: int | None = None,
        **options: Any,
    ) -> list[dict[str, Any]]:
        # The stock batching pads tensors of single items; here a batch is the unit of work.
        size = (self._batch_size or BATCH_SIZE) if batch_size is None else batch_size
        if size < 1:
            raise InputError("batch_size must be at least 1.")
        options = self._forward_params | self._sanitize_parameters(**options)[1]
        items = inputs if isinstance(inputs, Iterable) else [inputs]
        items = [inputs] if isinstance(inputs, Mapping) else items
        check = KeyCheck(self._in_force(options, size), self.model.config.extra_partitions)
        referents = (check(referent) for item in items for referent in referents_of(item))
        self.describer.encoder.forget()  # the model may have been trained or moved meanwhile
        was_training, results = self.model.training, []
        self.model.eval()
        try:
            for batch in batches(referents, size):
                results += self.run_single(batch, {}, options, {})
        finally:
            self.model.train(was_training)
        return results

    def _in_force(self, options: dict[str, Any], size: int) -> dict[str, Any]:
        """Every option with its value in this call, the defaults included."""
        settings = build_settings(**options)
        values = asdict(settings) | asdict(settings.decoding)
        values |= {"method": settings.methods[0], "decoding": settings.decoding.name}
        values |= {"style": self.describer.style_for(settings.style)}
        given = {name: value for name, value in options.items() if value is not None}
        return {name: values[name] for name in OPTIONS} | given | {"batch_size": size}

    def preprocess(self, referents: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return referents

    def forward(self, referents: list[dict[str, Any]], **options: Any) -> list[Description]:
        """The stock one searches each item for tensors, and so n boxes n times over."""
        with self.device_placement(), self.get_inference_context()():
            return self._forward(referents, **options)

    def _forward(self, referents: list[dict[str, Any]], **options: Any) -> list[Description]:
        """An item with an `expression` has that text read out, and nothing generated."""
        settings = build_settings(**options)
        given = [row for row in referents if row.get("expression") is not None]
        open_ = [row for row in referents if row.get("expression") is None]
        explained = iter(
            self.describer.explain(given, [[r["expression"]] for r in given], settings)
        )
        generated = iter(self.describer.describe(open_, settings))
        return [
            next(generated) if row.get("expression") is None else next(explained)[0]
            for row in referents
        ]

    def postprocess(self, descriptions: list[Description]) -> list[dict[str, Any]]:
        return [item.to_dict(*item.attributions) for item in descriptions]

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """A whole checkpoint; the stock method would leave the processor out."""
        refuse_namesakes(folder := Path(save_directory))
        card, known = Path(self.model.name_or_path, "README.md"), bool(self.model.name_or_path)
        if (folder / card.name).is_file() and not any(checkpoint_files(folder)):
            card, known = folder / card.name, True  # the user's own, which stays
        text = card.read_text(encoding="utf-8") if known and card.is_file() else ""
        images = self.describer.trained_images()
        save_checkpoint(folder, self.model, self.processor, text, images)


def load_pipeline(
    model: str | Path | None = None, device: Any = None, **options: Any
) -> RegPipeline:
    """The bundled model, or a folder or Hub id. `options` become the defaults of every call."""
    loaded = Describer.load(model, device)
    return RegPipeline(
        loaded.model, processor=loaded.processor, task=TASK, device=loaded.model.device, **options
    )


PIPELINE_REGISTRY.register_pipeline(
    TASK, pipeline_class=RegPipeline, pt_model=AutoModelForImageTextToText, type="multimodal"
)
