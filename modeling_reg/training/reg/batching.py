"""Examples to the batches of the paper's model, with their random changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from modeling_reg.core.cache import read_array
from modeling_reg.core.images import open_image
from modeling_reg.core.layout import PartitionLayout
from modeling_reg.model.comparison import NEIGHBOURS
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
        self.feature_files: list[list[Path]] = []  # for each view, if they are cached
        self.neighbour_files: list[list[Path]] = []  # for each example, if it compares looks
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
        for item in items:
            seed = [self.options.seed, epoch, item.number]
            rows.append(self._inputs(item.example, seed))
            others = self.examples[item.example].rivals if self.options.needs_rivals else []
            rival_rows.append(len(items) + len(rivals) if others else -1)
            random, wrong_sentences = np.random.default_rng([*seed, 1]), item.sentences
            if others:
                # The same seed hides the same partitions, so that the two are judged alike.
                rivals.append(self._inputs(rival := random.choice(others), seed))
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
            {name: torch.from_numpy(np.stack([row[name] for row in rows])) for name in rows[0]},
            torch.from_numpy(labels).long(),
            torch.tensor(owners),
            torch.tensor([sentence.style_id for sentence in sentences]),
            torch.from_numpy(np.stack([*map(np.isin, labels, (nouns[row] for row in owners))])),
            torch.tensor(rival_rows)[owners],
            pad_sequence(wrong, batch_first=True, padding_value=IGNORED),
            reference_groups_of(items),
        )

    def _inputs(self, index: int, seed: list[int]) -> dict[str, np.ndarray]:
        options, random = self.options, np.random.default_rng(seed)
        row = self.examples[index].row
        box = tuple(row["bbox"])
        inputs = self.image_processor.geometry(box, row["width"], row["height"], row)
        if self.training:
            inputs["visible"] &= ~dropped_positions(
                self.layout, options.partition_dropout, options.token_dropout, random
            )
        if self.feature_files:
            views = [read_array(files[index]) for files in self.feature_files]
            if self.neighbour_files:
                pooled = np.zeros((NEIGHBOURS, views[0].shape[-1]), dtype=np.float32)
                for neighbour, file in zip(pooled, self.neighbour_files[index], strict=False):
                    neighbour[:] = read_array(file).mean(0, dtype=np.float32)
                inputs["neighbour_features"] = pooled
            return inputs | {"features": np.stack(views)}
        jitter = self.training and options.colour_jitter
        augment = partial(jitter_colours, random=random) if jitter else None
        image = open_image(row["image"])
        inputs |= self.image_processor.neighbour_views(image, box, row)
        return inputs | self.image_processor.views(image, box, augment)


def _tokenized(
    examples: Sequence[TrainingExample], processor: RegProcessor
) -> Iterator[list[TokenizedSentence]]:
    for example in examples:
        yield [
            TokenizedSentence(processor.style_id(style), row[row != IGNORED].tolist())
            for style, texts in example.sentences.items()
            for row in processor.labels(texts)
        ]
