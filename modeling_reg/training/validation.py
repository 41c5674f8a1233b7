"""Loss and greedy CIDEr on the validation examples, each counted once over all processes."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from modeling_reg.metrics.cider import cider
from modeling_reg.training.schedule import Schedule, prefetched

Said = list[tuple[str, int, str]]  # a style, an example and its expression
Assess = Callable[[Any], tuple[float, Said]]
"""A batch -> the log-probability of all its sentences, and what the model says itself."""


@torch.no_grad()
def validate(
    assess: Assess,
    batcher: Schedule,
    accelerator: Accelerator,
    workers: int,
    is_stopped: Callable[[], bool] = lambda: False,
) -> dict[str, Any] | None:
    """`val_cider` is the mean over the sources, each scored in its own style. None, in every
    process, if one of them `is_stopped`.
    """
    parts = batcher.options.gradient_accumulation
    plans = [step[i::parts] for step in batcher.steps(0) for i in range(min(parts, len(step)))]
    own = plans[accelerator.process_index :: accelerator.num_processes]
    log_prob = 0.0
    said: Said = []
    for batch in prefetched(batcher.batch, own, workers):
        if is_stopped():
            break
        with accelerator.autocast():
            part, expressions = assess(batch.to(accelerator.device))
        log_prob, said = log_prob + part, [*said, *expressions]

    if any(gather_object([is_stopped()])):
        return None
    by_style = defaultdict(list)
    for style, example, text in sorted(gather_object(said)):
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
