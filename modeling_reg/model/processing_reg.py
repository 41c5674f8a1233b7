"""Images, boxes and text to everything that the model takes."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from transformers import BatchFeature, ProcessorMixin

from modeling_reg.core.errors import InputError
from modeling_reg.text.spelling import set_spelling
from modeling_reg.text.styles import style_number

from .image_processing_reg import RegImageProcessor
from .saved_code import SelfContained


class RegProcessor(SelfContained, ProcessorMixin):
    """Turns images, boxes and sentences into the inputs of the paper's model.

    `styles` names the training sets whose wording the model has learned.
    """

    def __init__(
        self, image_processor: RegImageProcessor, tokenizer: Any, styles: Sequence[str] = ()
    ) -> None:
        self.styles = [unicodedata.normalize("NFC", style) for style in styles]
        set_spelling(tokenizer.backend_tokenizer)
        super().__init__(image_processor, tokenizer)

    def style_id(self, style: str) -> int:
        return style_number(self.styles, style)

    def tokenize(self, sentences: Sequence[str]) -> Any:
        """The tokeniser's encoding without start and end. A typed "[SEP]" stays text."""
        return self.tokenizer(
            list(sentences), add_special_tokens=False, split_special_tokens=True, verbose=False
        )

    def labels(self, sentences: Sequence[str]) -> np.ndarray:
        """[sentences, length]: each one's tokens and the end token, padded with -100."""
        rows = [[*ids, self.tokenizer.sep_token_id] for ids in self.tokenize(sentences).input_ids]
        labels = np.full((len(rows), max(map(len, rows))), -100, dtype=np.int64)
        for sentence, row, ids in zip(sentences, labels, rows, strict=True):
            if len(ids) > self.tokenizer.model_max_length:
                raise InputError(
                    f"The sentence '{sentence[:60]}...' has {len(ids)} tokens, and the model holds "
                    f"{self.tokenizer.model_max_length}. Shorten it."
                )
            row[: len(ids)] = ids
        return labels

    def __call__(
        self,
        images: Any = None,
        boxes: Any = None,
        text: str | Sequence[str | Sequence[str]] | None = None,
        style: str | Sequence[str] | None = None,
        referents: Sequence[Mapping[str, Any]] | None = None,
        return_tensors: str | None = None,
        padding: Any = True,
    ) -> BatchFeature:
        """Give `pixel_values`, `context_pixel_values`, `location` and `visible`.

        Args:
            images, boxes: One box for each image, as x, y, width and height in pixels.
            text: Adds `labels`, from which the model gives a `loss`. An image with a list of
                sentences is encoded once, and `referent_index` ties the sentences to it.
            style: Adds `style_ids`.
            referents: A dict for each box, where further partitions need one, such as
                `{"distractors": boxes}`.
            return_tensors: "pt" for PyTorch's.
            padding: Accepted because other processors take it. Labels are always padded.
        """
        inputs = dict(self.image_processor(images, boxes, referents))
        count = len(inputs["visible"])
        if style is not None:
            styles = [style] * count if isinstance(style, str) else style
            inputs["style_ids"] = np.array([self.style_id(name) for name in styles], dtype=np.int64)
        if text is not None:
            groups = [[item] if isinstance(item, str) else item for item in _as_list(text)]
            if len(groups) != count or not any(groups):
                raise InputError(f"Got {count} boxes and {len(groups)} texts. Give text for each.")
            inputs["labels"] = self.labels([sentence for group in groups for sentence in group])
            if any(len(group) != 1 for group in groups):
                sizes = [len(group) for group in groups]
                inputs["referent_index"] = np.repeat(np.arange(count, dtype=np.int64), sizes)
        return BatchFeature(inputs, tensor_type=return_tensors)


def _as_list(text: str | Sequence[Any]) -> Sequence[Any]:
    return [text] if isinstance(text, str) else text


RegProcessor.register_for_auto_class()
