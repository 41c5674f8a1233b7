"""Yu et al. (2017): a classifier of whether a sentence is its object's, which rewards a speaker."""

import logging

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from modeling_reg.model.matching import JointEmbedding, pooled_partitions
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration
from modeling_reg.training.batching import Batcher

logger = logging.getLogger(__name__)

SIZE, EPOCHS, BATCH_SIZE, RATE = 128, 5, 64, 1e-3
SAME_KIND = 0.5  # of the wrong objects; the others are any


class Reinforcer(nn.Module):
    """It knows each training example as the speaker saw it before this run, and is then frozen."""

    objects: Tensor

    def __init__(self, model: RegForConditionalGeneration, batcher: Batcher) -> None:
        super().__init__()
        self.embedding = JointEmbedding(model.config, SIZE)
        self.judge = nn.Sequential(nn.Linear(3 * SIZE, SIZE), nn.ReLU(), nn.Linear(SIZE, 1))
        with torch.no_grad():
            batches = (batcher.batch(step).to(model.device) for step in batcher.steps(0))
            parts = [
                pooled_partitions(model.config, model.eval().encoder(**batch.inputs))
                for batch in batches
            ]
        self.register_buffer("objects", torch.cat(parts).float())
        self.embedding.standardise(self.objects)

    def forward(self, labels: Tensor, examples: Tensor) -> Tensor:
        """For each pair, the log-odds that they belong together."""
        said, shown = (
            self.embedding.sentences(labels),
            self.embedding.objects(self.objects[examples]),
        )
        return self.judge(SIZE**0.5 * torch.cat([said, shown, SIZE**0.5 * said * shown], -1))[:, 0]


def trained_reinforcer(model: RegForConditionalGeneration, batcher: Batcher) -> Reinforcer:
    """`batcher` has the training examples as they are. The seed alone decides the result."""
    torch.manual_seed(batcher.options.seed)
    device, examples = model.device, batcher.examples
    reinforcer = Reinforcer(model, batcher).to(device)
    pairs = [(item.example, torch.tensor(s.ids)) for item in batcher.items for s in item.sentences]
    optimiser = torch.optim.AdamW(reinforcer.parameters(), RATE)

    def wrong_for(example: int) -> int:
        if (rivals := examples[example].rivals) and torch.rand(()) < SAME_KIND:
            return rivals[torch.randint(len(rivals), ())]
        return (example + int(torch.randint(1, len(examples), ()))) % len(examples)

    for _ in range(EPOCHS):
        right = 0
        for drawn in torch.randperm(len(pairs)).split(BATCH_SIZE):
            own, ids = zip(*(pairs[index] for index in drawn), strict=True)
            labels = pad_sequence([*ids, *ids], True, IGNORED).to(device)
            logits = reinforcer(labels, torch.tensor([*own, *map(wrong_for, own)], device=device))
            is_own = torch.arange(len(logits), device=device) < len(own)
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(logits, is_own.float()).backward()
            optimiser.step()
            right += int(((logits > 0) == is_own).sum())
    logger.info(f"The reinforcer is right on {right / (2 * len(pairs)):.0%} of its training pairs.")
    return reinforcer.requires_grad_(False)
