"""Batches for transformers' own `Trainer`."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from modeling_reg.core.errors import InputError
from modeling_reg.model.processing_reg import RegProcessor

logger = logging.getLogger(__name__)


class RegCollator:
    """Makes batches for transformers' `Trainer` from rows of `load_referents`.

    It needs `remove_unused_columns=False`, and encodes each box once for all of its sentences.

    Args:
        processor: The model's `RegProcessor`.
        style: The style that the sentences are to teach. By default the model's first.
    """

    def __init__(self, processor: RegProcessor, style: str | None = None) -> None:
        if not isinstance(processor, RegProcessor):
            raise InputError(
                "RegCollator is for the paper's family, and takes its processor. For a "
                "vision-language model, use `refexp train --from`."
            )
        if style is not None:
            processor.style_id(style)
        self.processor, self.style, self._has_warned = processor, style, False

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        for column in ("image", "bbox", "sentences"):
            if any(row.get(column) is None for row in rows):
                raise InputError(
                    f"A row has no `{column}`. Give rows of load_referents, with their images, and "
                    "set remove_unused_columns=False in TrainingArguments."
                )
        texts = [[text] if isinstance(text := row["sentences"], str) else text for row in rows]
        if not all(texts):
            raise InputError(
                'A row has no sentence. Drop those: rows.filter(len, input_columns="sentences")'
            )
        images, boxes = ([row[column] for row in rows] for column in ("image", "bbox"))
        batch = dict(self.processor(images, boxes, texts, self.style, rows, return_tensors="pt"))
        self._warn_of_unknown_words(batch["labels"])
        if "referent_index" in batch and _is_split_by_rows():
            labels, index = batch.pop("labels"), batch.pop("referent_index")
            batch = {name: values[index] for name, values in batch.items()} | {"labels": labels}
        return batch

    def _warn_of_unknown_words(self, labels: Tensor) -> None:
        if not self._has_warned and (labels == self.processor.tokenizer.unk_token_id).any():
            self._has_warned = True
            logger.warning(
                "some sentences hold words that the model cannot spell, and so cannot "
                "learn. `refexp train --from` adds them to its vocabulary."
            )


def _is_split_by_rows() -> bool:
    """Without a launcher, Trainer cuts each tensor of a batch into a piece for every GPU."""
    is_launched = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.cuda.device_count() > 1 and not is_launched
