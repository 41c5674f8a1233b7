"""Loss and greedy CIDEr on the validation examples, each counted once over all processes."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from modeling_reg.checkpoints.assembly import MAX_NEW_TOKENS
from modeling_reg.metrics.cider import cider
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.reg.generation import run_generate
from modeling_reg.speakers.reg.teacher_forcing import decode
from modeling_reg.speakers.reg.wording import generated_wording
from modeling_reg.training.batching import Batcher, prefetched


@torch.no_grad()
def validate(
    model: RegForConditionalGeneration,
    processor: RegProcessor,
    batcher: Batcher,
    accelerator: Accelerator,
    workers: int,
    is_stopped: Callable[[], bool] = lambda: False,
) -> dict[str, Any] | None:
    """`val_cider` is the mean over the sources, each scored in its own style. None, in every
    process, if one of them `is_stopped`.
    """
    model.eval()
    parts = batcher.options.gradient_accumulation
    plans = [step[i::parts] for step in batcher.steps(0) for i in range(min(parts, len(step)))]
    own = plans[accelerator.process_index :: accelerator.num_processes]
    longest = min(MAX_NEW_TOKENS, model.config.max_position_embeddings)
    log_prob, said = 0.0, []
    for batch in prefetched(batcher.batch, own, workers):
        if is_stopped():
            break
        batch = batch.to(accelerator.device)
        rows, _, styles = torch.tensor(batch.voices, device=accelerator.device).T
        with accelerator.autocast():
            encoded = model.encoder(**batch.inputs)
            states = decode(model, encoded, batch.labels, batch.referent_index, batch.style_ids)
            log_prob += model.token_log_probs(states, batch.labels).sum().item()
            sequences = run_generate(model, encoded.select(rows), longest, styles)
        for (_, example, style_id), ids in zip(batch.voices, sequences, strict=True):
            said.append((style_id, example, generated_wording(ids, processor.tokenizer).text))

    if any(gather_object([is_stopped()])):
        return None
    by_style = defaultdict(list)
    for style_id, example, text in sorted(gather_object(said)):
        style = processor.styles[style_id]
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
