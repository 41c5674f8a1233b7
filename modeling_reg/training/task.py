"""All that the training loop knows of a family of models, and how one is validated."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import nn

from modeling_reg.checkpoints.cards import TrainingSummary
from modeling_reg.metrics.cider import cider
from modeling_reg.training.batching import Batcher, prefetched
from modeling_reg.training.corpus import Corpus
from modeling_reg.training.options import TrainOptions

ValidationTexts = list[tuple[str, int, str]]  # a style, an example and its expression


class PreparedTask(NamedTuple):
    loss: nn.Module  # see `Optimiser`
    training: Batcher
    validation: Batcher


class TrainingTask(ABC):
    options: TrainOptions  # with the family's defaults
    starting_point: dict[str, Any]  # which must be the same for a run to go on
    inherited_images: set[str]  # those that the starting checkpoint was trained on

    @abstractmethod
    def prepare(self, corpus: Corpus, accelerator: Accelerator) -> PreparedTask:
        """Build the model, fill the caches, and refuse data that it cannot learn."""

    @abstractmethod
    def validation_step(self, batch: Any) -> tuple[float, ValidationTexts]:
        """The log-probability of all of the batch's sentences, and what the model says itself."""

    @abstractmethod
    def card(self, summary: TrainingSummary) -> str: ...

    @abstractmethod
    def save(self, folder: Path, card: str, images: Iterable[str]) -> None: ...


@torch.no_grad()
def validate(
    task: TrainingTask,
    batcher: Batcher,
    accelerator: Accelerator,
    workers: int,
    is_stopped: Callable[[], bool] = lambda: False,
) -> dict[str, Any] | None:
    """Loss and greedy CIDEr on the validation examples, each counted once over all processes.

    `val_cider` is the mean over the sources, each scored in its own style. None, in every
    process, if one of them `is_stopped`.
    """
    parts = batcher.options.gradient_accumulation
    plans = [step[i::parts] for step in batcher.steps(0) for i in range(min(parts, len(step)))]
    local_plans = plans[accelerator.process_index :: accelerator.num_processes]
    log_prob = 0.0
    predictions: ValidationTexts = []
    for batch in prefetched(batcher.batch, local_plans, workers):
        if is_stopped():
            break
        with accelerator.autocast():
            part, expressions = task.validation_step(batch.to(accelerator.device))
        log_prob, predictions = log_prob + part, [*predictions, *expressions]

    if any(gather_object([is_stopped()])):
        return None
    by_style = defaultdict(list)
    for style, example, text in sorted(gather_object(predictions)):
        by_style[style].append((text, batcher.examples[example].sentences[style]))
    scores = {}
    for style, pairs in by_style.items():
        texts, references = zip(*pairs, strict=True)
        kept = min(map(len, references)) if batcher.options.protocol == "original" else None
        scores[style] = cider(texts, [sentences[:kept] for sentences in references])
    defined = [score for score in scores.values() if score is not None]
    return {
        "val_loss": -sum(gather_object([log_prob])) / batcher.counts(batcher.items).tokens,
        "val_cider": fmean(defined) if defined else None,
        "val_cider_by_source": scores,
    }
