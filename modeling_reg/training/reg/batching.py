"""Examples to the batches of the paper's model, with their random changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from modeling_reg.core.cache import read_array
from modeling_reg.core.images import open_image
from modeling_reg.core.layout import PartitionLayout
from modeling_reg.model.comparison import NEIGHBOURS, VISUAL_COMPARISON
from modeling_reg.model.configuration_reg import VISUAL_PARTITIONS
from modeling_reg.model.modeling_reg import IGNORED
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.text.nouns import words_for
from modeling_reg.training.batching import (
    Batcher,
    BatchItem,
    ReferenceGroup,
    StepCounts,
    TokenizedSentence,
    dropped_partitions,
    reference_groups_of,
)
from modeling_reg.training.corpus import TrainingExample
from modeling_reg.training.options import TrainOptions

STAND_IN_CELLS = 8
EXAMPLES_PER_CALL = 1024  # of the tokeniser
JITTER = (
    (ImageEnhance.Brightness, 0.5, 1.3),
    (ImageEnhance.Contrast, 0.8, 1.5),
    (ImageEnhance.Color, 0.2, 1.5),
)


def jitter_colours(view: Image.Image, random: np.random.Generator) -> Image.Image:
    for index in random.permutation(len(JITTER)):
        enhancer, low, high = JITTER[index]
        view = enhancer(view).enhance(random.uniform(low, high))
    return view


def dropped_positions(
    layout: PartitionLayout,
    partition_dropout: float,
    token_dropout: float,
    random: np.random.Generator,
) -> np.ndarray:
    """Those of `dropped_partitions`, and each visual token with chance `token_dropout`."""
    visual = layout.positions(part.name for part in layout.partitions if part.grids)
    dropped = visual & (random.random(layout.length) < token_dropout)
    return dropped | layout.positions(dropped_partitions(layout.names, partition_dropout, random))


@dataclass
class RegBatch:
    inputs: dict[str, Tensor]  # the encoder's, a row per referent; rivals come last
    labels: Tensor  # [sentences, tokens]
    referent_index: Tensor  # [sentences]
    style_ids: Tensor  # [sentences]
    names_kind: Tensor  # [sentences, tokens]: the label is a word for the referent's category
    rival_index: Tensor  # [sentences]: a distractor's row, or -1
    rival_labels: Tensor  # [sentences, tokens]: one of that distractor's sentences
    reference_groups: list[ReferenceGroup]

    def to(self, device: torch.device) -> "RegBatch":
        def move(value: Tensor) -> Tensor:
            pinned = value.pin_memory() if device.type == "cuda" else value
            return pinned.to(device, non_blocking=device.type == "cuda")

        tensors = {name: move(v) for name, v in vars(self).items() if isinstance(v, Tensor)}
        inputs = {name: move(value) for name, value in self.inputs.items()}
        return replace(self, inputs=inputs, **tensors)  # type: ignore[arg-type]


class RegBatcher(Batcher):
    def __init__(
        self,
        examples: Sequence[TrainingExample],
        processor: RegProcessor,
        options: TrainOptions,
        training: bool = True,
    ) -> None:
        # These three are by example. The pictured ones come first, and alone have files.
        self.feature_files: list[list[Path]] = []  # for each view, if they are cached
        self.neighbour_files: list[list[Path]] = []  # if it compares looks
        self.stand_ins: dict[int, Sequence[int]] = {}
        self.image_processor = processor.image_processor
        self.layout = self.image_processor.layout
        self.pad_id = processor.tokenizer.pad_token_id
        self.slots = processor.tokenizer.model_max_length
        self.pads_in_loss = training and options.protocol == "original"
        vocabulary = processor.tokenizer.get_vocab()
        self.nouns = {
            category: [vocabulary[word] for word in words_for(category) if word in vocabulary]
            for category in {example.category for example in examples}
        }
        tokenized = _tokenized(examples, processor)
        super().__init__(
            examples, tokenized, options, training, one_sentence_each=self.pads_in_loss
        )

    def counts(self, items: Sequence[BatchItem]) -> StepCounts:
        counts = super().counts(items)
        return (
            counts._replace(tokens=self.slots * counts.sentences) if self.pads_in_loss else counts
        )

    def batch(self, items: Sequence[BatchItem], epoch: int = 0) -> RegBatch:
        rows, rival_rows, wrong = [], [], []
        rivals: list[dict[str, np.ndarray]] = []
        last = self.options.token_dropout_epochs
        token_dropout = 0.0 if last and epoch >= last else self.options.token_dropout
        for item in items:
            seed = [self.options.seed, epoch, item.number]
            rows.append(self._inputs(item.example, seed, token_dropout))
            others = self.examples[item.example].rivals if self.options.needs_rivals else []
            rival_rows.append(len(items) + len(rivals) if others else -1)
            random, wrong_sentences = np.random.default_rng([*seed, 1]), item.sentences
            if others:
                # The same seed hides the same partitions, so that the two are judged alike.
                rivals.append(self._inputs(rival := random.choice(others), seed, token_dropout))
                wrong_sentences = self.items[rival].sentences
            wrong += [
                torch.tensor(wrong_sentences[random.integers(len(wrong_sentences))].ids)
                for _ in item.sentences
            ]
        rows += rivals

        owners = [row for row, item in enumerate(items) for _ in item.sentences]
        sentences = [sentence for item in items for sentence in item.sentences]
        width = self.slots if self.pads_in_loss else max(len(s.ids) for s in sentences)
        labels = np.full((len(sentences), width), self.pad_id if self.pads_in_loss else IGNORED)
        for row, sentence in zip(labels, sentences, strict=True):
            row[: len(sentence.ids)] = sentence.ids
        nouns = [self.nouns[self.examples[item.example].category] for item in items]
        return RegBatch(
            self._stacked(rows),
            torch.from_numpy(labels).long(),
            torch.tensor(owners),
            torch.tensor([sentence.style_id for sentence in sentences]),
            torch.from_numpy(np.stack([*map(np.isin, labels, (nouns[row] for row in owners))])),
            torch.tensor(rival_rows)[owners],
            pad_sequence(wrong, batch_first=True, padding_value=IGNORED),
            reference_groups_of(items),
        )

    def _stacked(self, rows: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        inputs = {name: np.stack([r[name] for r in rows]) for name in rows[0] if name != "features"}
        if self.feature_files:
            # Most of it is never read, and so never written: zeros cost nothing until then.
            example = read_array(self.feature_files[0][0], lazily=True)
            shape = len(rows), len(self.feature_files), *example.shape
            inputs["features"] = np.zeros(shape, example.dtype)
            for views, row in zip(inputs["features"], rows, strict=True):
                for view, (file, cells) in zip(views, row["features"], strict=False):
                    view[cells] = read_array(file, lazily=True)[cells]
        return {name: torch.from_numpy(values) for name, values in inputs.items()}

    def _inputs(self, index: int, seed: list[int], token_dropout: float) -> dict[str, Any]:
        """`features` has each view's file, and the cells of it that are needed."""
        options, random = self.options, np.random.default_rng(seed)
        example, layout = self.examples[index], self.layout
        row = example.row
        inputs = self.image_processor.geometry(example.box, row["width"], row["height"], row)
        visible, shown = inputs["visible"], index
        if not example.is_pictured:
            shown = self._borrow(index, visible, random)
        if self.training:
            token_dropout *= example.is_pictured
            visible &= ~dropped_positions(layout, options.partition_dropout, token_dropout, random)
        if self.feature_files:
            cells: Any = slice(None)
            if not example.is_pictured:  # the first cell is where a view's embedding is read
                cells = [0, *np.flatnonzero(self._of_target(visible))]
            views = self.feature_files if example.is_pictured else self.feature_files[:1]
            inputs["features"] = [(files[shown], cells) for files in views]
            if self.neighbour_files:
                inputs["neighbour_features"] = self._neighbour_features(shown)
            return inputs
        jitter = self.training and options.colour_jitter
        augment = partial(jitter_colours, random=random) if jitter else None
        row, box = self.examples[shown].row, self.examples[shown].box
        image = open_image(row["image"])
        inputs |= self.image_processor.neighbour_views(image, box, row)
        return inputs | self.image_processor.views(image, box, augment)

    def _of_target(self, visible: np.ndarray) -> np.ndarray:
        return self.layout["target"].of(visible) if "target" in self.layout.names else visible[:0]

    def _borrow(self, index: int, visible: np.ndarray, random: np.random.Generator) -> int:
        """Hides what only a picture shows, but for a few cells of the stand-in that it returns."""
        seen = {*VISUAL_PARTITIONS, VISUAL_COMPARISON}.intersection(self.layout.names)
        visible &= ~self.layout.positions(seen)
        if index not in self.stand_ins:
            return 0
        stand_in = random.choice(self.stand_ins[index])
        cells = np.flatnonzero(self.cells_of(stand_in))
        self._of_target(visible)[random.permutation(cells)[:STAND_IN_CELLS]] = True
        return stand_in

    @cache  # noqa: B019
    def cells_of(self, index: int) -> np.ndarray:
        """Which of a pictured example's target cells are visible."""
        example = self.examples[index]
        row = example.row
        geometry = self.image_processor.geometry(example.box, row["width"], row["height"], row)
        return self._of_target(geometry["visible"])

    def _neighbour_features(self, index: int) -> np.ndarray:
        channels = read_array(self.feature_files[0][index], lazily=True).shape[-1]
        pooled = np.zeros((NEIGHBOURS, channels), dtype=np.float32)
        for neighbour, file in zip(pooled, self.neighbour_files[index], strict=False):
            neighbour[:] = read_array(file).mean(0, dtype=np.float32)
        return pooled


def _tokenized(
    examples: Sequence[TrainingExample], processor: RegProcessor
) -> Iterator[list[TokenizedSentence]]:
    for start in range(0, len(examples), EXAMPLES_PER_CALL):
        part = examples[start : start + EXAMPLES_PER_CALL]
        rows = iter(processor.labels([text for example in part for text in example.texts()]))
        for example in part:
            yield [
                TokenizedSentence(processor.style_id(style), row[row != IGNORED].tolist())
                for style, texts in example.sentences.items()
                for row in islice(rows, len(texts))
            ]
