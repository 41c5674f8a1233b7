"""The model card that is saved with every checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from huggingface_hub import ModelCardData

from modeling_reg.model.modeling_reg import RegForConditionalGeneration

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


def model_card(model: RegForConditionalGeneration, training: str) -> str:
    config = model.config
    tags = ["referring-expression-generation", "refexp-partitions"]
    header = ModelCardData(
        language="en", library_name="transformers", pipeline_tag="image-to-text", tags=tags
    )
    partitions = ", ".join(
        f"{part.name} ({len(part.positions)})" for part in config.layout.partitions
    )
    return f"""\
---
{header.to_yaml()}
---

# A referring expression generator

Given an image and a box, it says which object that is. The design is that of Schüz & Zarrieß
(2023), *Keeping an Eye on Context*. Input tokens: {partitions}. Backbone: `{config.backbone}`.
It has {model.num_parameters():,} parameters.

## Use

{USAGE}

## Training

{training}

## Limits

{LIMITS}
"""


def converted_card(model: RegForConditionalGeneration, file_name: str) -> str:
    training = f"Converted from `{file_name}`, which records neither its data nor its images."
    return model_card(model, training)


def trained_card(
    model: RegForConditionalGeneration,
    data: Mapping[str, int],
    history: Sequence[Mapping[str, Any]],
    best_epoch: int,
    options: Mapping[str, Any],
) -> str:
    sources = ", ".join(f"`{name}` ({count:,} referents)" for name, count in data.items())
    rows = "\n".join(
        f"| {row['epoch']} | {row['train_loss']:.3f} | {row['val_loss']:.3f} | "
        + ("undefined |" if row["val_cider"] is None else f"{row['val_cider']:.1f} |")
        for row in history
    )
    training = f"""\
Trained on {sources}. These are the weights of epoch {best_epoch}, the best on the validation data.

| Epoch | Training loss | Validation loss | Validation CIDEr |
|---|---|---|---|
{rows}

```yaml
{yaml.safe_dump(dict(options), sort_keys=False, allow_unicode=True).strip()}
```"""
    return model_card(model, training)
