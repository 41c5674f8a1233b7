"""An adapter's batches and loss. A referent's prompt runs once, for all of its sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli
from modeling_reg.speakers.vlm.encoding import VlmEncoding
from modeling_reg.speakers.vlm.speaker import VlmSpeaker, running
from modeling_reg.training.augmentation import dropped_partitions
from modeling_reg.training.corpus import Example
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.schedule import Counts, Item, Schedule, Sentence


class Shown(NamedTuple):
    item: Item
    stimulus: Stimulus
    hide: tuple[str, ...]


@dataclass
class AdapterBatch:
    rows: list[Shown]
    inputs: dict[str, Tensor] = field(default_factory=dict)  # the speaker makes and moves them

    def to(self, _: torch.device) -> "AdapterBatch":
        return self


class AdapterBatcher(Schedule):
    """The model has no styles, so it learns the sentences of all sources alike."""

    def __init__(
        self,
        examples: Sequence[Example],
        speaker: VlmSpeaker,
        options: TrainOptions,
        training: bool,
    ) -> None:
        tokenized = (
            [Sentence(0, speaker.tokenize(t).ids) for own in one.sentences.values() for t in own]
            for one in examples
        )
        super().__init__(examples, tokenized, options, training)
        self.partitions = speaker.info.partitions

    def batch(self, items: Sequence[Item], epoch: int = 0) -> AdapterBatch:
        rows, chance = [], self.options.partition_dropout * self.training
        for item in items:
            random = np.random.default_rng([self.options.seed, epoch, item.number])
            (stimulus,) = open_stimuli([self.examples[item.example].row])
            rows.append(Shown(item, stimulus, dropped_partitions(self.partitions, chance, random)))
        return AdapterBatch(rows)


def read_batch(speaker: VlmSpeaker, batch: AdapterBatch) -> Iterator[tuple[VlmEncoding, Tensor]]:
    """Each referent as it was seen, and the log-probability of all its sentences."""
    for item, stimulus, hide in batch.rows:
        encoding = speaker.prefill.encode(stimulus, EncodingOptions(hide=hide))
        answers = [sentence.ids for sentence in item.sentences]
        parts = [answers] if speaker.prefill.cached else [[own] for own in answers]
        yield (
            encoding,
            torch.cat(
                [row for own in parts for row in speaker.answer_log_probs(encoding, own)]
            ).sum(),
        )


class AdapterLoss(nn.Module):
    def __init__(self, speaker: VlmSpeaker) -> None:
        super().__init__()
        self.speaker, self.model = speaker, speaker.model

    def train(self, mode: bool = True) -> "AdapterLoss":
        return super().train(False)  # the tower's cached features allow no dropout

    def forward(self, batch: AdapterBatch, counts: Counts) -> Tensor:
        with running(learning=True):
            totals = [total for _, total in read_batch(self.speaker, batch)]
        return -torch.stack(totals).sum() / counts.tokens
