"""The header of a model's card, by which the Hub links and ranks it, and the names in a card."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from dataset_scripts.places import is_hub_id
from modeling_reg.core.hub import split_revision

# Of the tasks that the Hub and transformers both know, that of the model's Auto class.
PIPELINE_TAG = "image-text-to-text"
TAGS = ("referring-expression-generation", "refexp-partitions")
_COPIES = {
    "refcoco": "jxu124/refcoco",
    "refcoco+": "jxu124/refcocoplus",
    "refcocog": "jxu124/refcocog",
}


def hub_id(name: str | None) -> str | None:
    """None for a path, which is its owner's business."""
    return split_revision(name)[0] if name and is_hub_id(name) else None


def dataset_id(name: str, source: str) -> str:
    """The Hub refuses a card whose datasets have other signs than an id may."""
    return hub_id(source) or _COPIES.get(name) or re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)


@dataclass(frozen=True)
class History:
    """What a card says of a training."""

    notes: str
    name: str = ""
    base_model: str | None = None
    datasets: Mapping[str, str] = field(default_factory=dict)  # ids, by the names of styles
    val_cider: Mapping[str, float | None] = field(default_factory=dict)

    def header(self, *tags: str, **more: Any) -> str:
        results = [
            EvalResult(
                task_type=PIPELINE_TAG,
                task_name="Referring expression generation",
                dataset_type=self.datasets[style],
                dataset_name=style,
                dataset_split="validation",
                metric_type="cider",
                metric_name="CIDEr-D ×100, on the validation referents that chose the epoch",
                metric_value=round(score, 1),
            )
            for style, score in self.val_cider.items()
            if score is not None
        ]
        values: dict[str, Any] = {
            "base_model": self.base_model,
            "datasets": list(dict.fromkeys(self.datasets.values())) or None,
            "pipeline_tag": PIPELINE_TAG,
            "tags": [*TAGS, *tags],
        }
        ranked = {"model_name": self.name, "eval_results": results} if results else {}
        return ModelCardData(**{**values, **ranked, **more}).to_yaml()
