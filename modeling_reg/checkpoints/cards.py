"""The model card that is saved with every checkpoint."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCardData

from dataset_scripts.wanted import is_hub_id
from modeling_reg.checkpoints.adapters import AdapterTraining
from modeling_reg.core.hub import split_revision
from modeling_reg.core.private_paths import is_local_path, without_folders
from modeling_reg.model.modeling_reg import RegForConditionalGeneration

# Of the tasks that the Hub and transformers both know, that of the model's Auto class.
PIPELINE_TAG = "image-text-to-text"
TAGS = ("referring-expression-generation", "refexp-partitions")
_COPIES = {
    "refcoco": "jxu124/refcoco",
    "refcoco+": "jxu124/refcocoplus",
    "refcocog": "jxu124/refcocog",
}

USAGE = """\
```python
from transformers import AutoModelForImageTextToText, AutoProcessor

name = "FOLDER_OR_HUB_ID"
model = AutoModelForImageTextToText.from_pretrained(name, trust_remote_code=True)
processor = AutoProcessor.from_pretrained(name, trust_remote_code=True)
inputs = processor(images=["photo.jpg"], boxes=[[12, 40, 200, 150]], return_tensors="pt")
print(processor.batch_decode(model.generate(**inputs), skip_special_tokens=True))
```

Boxes are pixel x, y, width and height. With `refexp-partitions` installed,
`refexp describe photo.jpg --box 12,40,200,150 --model FOLDER_OR_HUB_ID` also traces each word."""

LIMITS = """\
The model repeats the habits of its training sentences. Where those describe people, it guesses
gender and age from appearance, often wrongly: its words are not facts about a person. An
expression may fit more than one object. Attention is not proof that an input was used."""


def hub_id(name: str | None) -> str | None:
    """None for a path, which is its owner's business."""
    return split_revision(name)[0] if name and is_hub_id(name) else None


def dataset_id(name: str, source: str) -> str:
    """The Hub refuses a card whose datasets have other signs than an id may."""
    return hub_id(source) or _COPIES.get(name) or re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)


@dataclass(frozen=True)
class TrainingSummary:
    """What a card says of a training."""

    notes: str
    name: str = ""
    base_model: str | None = None
    datasets: Mapping[str, str] = field(default_factory=dict)  # ids, by the names of styles
    val_cider: Mapping[str, float | None] = field(default_factory=dict)

    def header(self, *tags: str, **more: Any) -> str:
        """The YAML by which the Hub links and ranks a model."""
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


def model_card(model: RegForConditionalGeneration, summary: TrainingSummary) -> str:
    config, backbone = model.config, without_folders(model.config.backbone)
    header = summary.header(language="en", library_name="transformers")
    partitions = ", ".join(
        f"{part.name} ({len(part.positions)})" for part in config.layout.partitions
    )
    return f"""\
---
{header}
---

# A referring expression generator

Given an image and a box, it says which object that is. The design is that of Schüz & Zarrieß
(2023), *Keeping an Eye on Context*. Input tokens: {partitions}. Backbone: `{backbone}`.
It has {model.num_parameters():,} parameters.

## Use

{USAGE}

## Training

{summary.notes}

## Limits

{LIMITS}
"""


def adapter_card(base: str, settings: AdapterTraining, summary: TrainingSummary) -> str:
    header = summary.header(
        "lora", base_model=None if is_local_path(base) else base, library_name="peft"
    )
    asked = {"prompt": settings.prompt, "processor_options": settings.processor_options}
    return f"""\
---
{header}
---

# An adapter for referring expressions

A LoRA adapter for `{without_folders(base)}`. Given an image and a box, it says which object
that is.

## Use

With `refexp-partitions` installed, this prompts it as it was trained, and traces each word:

```sh
refexp describe photo.jpg --box 12,40,200,150 --model FOLDER_OR_HUB_ID
```

`peft.PeftModel.from_pretrained(base_model, "FOLDER_OR_HUB_ID")` loads it too. It expects the user's
turn below, where `{{target}}` is the box's crop, `{{context}}` the picture with the box blacked
out, `{{marked}}` the picture with a red outline, and `{{location}}` the box's corners as fractions,
as in `[0.17, 0.49, 0.78, 0.99]`.

```json
{json.dumps(without_folders(asked), indent=1, ensure_ascii=False)}
```

## Training

{summary.notes}

## Limits

{LIMITS}
"""


def converted_card(model: RegForConditionalGeneration, file_name: str) -> str:
    training = f"Converted from `{file_name}`, which records neither its data nor its images."
    return model_card(model, TrainingSummary(training))


def training_notes(
    data: Mapping[str, int],
    other_objects: int,
    unpictured: int,
    history: Sequence[Mapping[str, Any]],
    best_epoch: int,
    options: Mapping[str, Any],
) -> str:
    sources = ", ".join(f"`{name}` ({count:,} referents)" for name, count in data.items())
    if unpictured:
        sources += f", and {unpictured:,} further objects without their pictures"
    if other_objects:
        sources += f", and {other_objects:,} further objects with sentences made by rule"
    rows = "\n".join(
        f"| {row['epoch']} | {row['train_loss']:.3f} | {row['val_loss']:.3f} | "
        + ("undefined |" if row["val_cider"] is None else f"{row['val_cider']:.1f} |")
        for row in history
    )
    return f"""\
Trained on {sources}. These are the weights of epoch {best_epoch}, the best on the validation data.

| Epoch | Training loss | Validation loss | Validation CIDEr |
|---|---|---|---|
{rows}

```yaml
{yaml.safe_dump(without_folders(dict(options)), sort_keys=False, allow_unicode=True).strip()}
```"""
