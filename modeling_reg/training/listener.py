"""Training a listener's head on cached crops."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dataset_scripts.distractors import distractors_of, is_distractor
from modeling_reg.checkpoints.backbones import TextTower, load_siglip
from modeling_reg.checkpoints.provenance import weights_digest
from modeling_reg.core.boxes import box_numbers
from modeling_reg.core.cache import read_array
from modeling_reg.core.errors import InputError
from modeling_reg.listeners.embedding.head import (
    UNKNOWN,
    ListenerConfig,
    ListenerHead,
    looks_of,
    places_of,
    save_head,
)
from modeling_reg.listeners.embedding.listener import caption_of
from modeling_reg.model.image_processing_reg import target_cells
from modeling_reg.text.tokenizer import tokenize
from modeling_reg.training.corpus import Corpus, TrainingExample, read_corpus
from modeling_reg.training.feature_cache import FeatureCache, text_vectors
from modeling_reg.training.folder import Progress, RunFolder
from modeling_reg.training.hardware import frozen_precision, start_accelerator
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.presets import new_model

logger = logging.getLogger(__name__)

MIXED_SHARE, WORD_DROPOUT = 0.25, 0.05  # of trials among all kinds; of words read as unknown
SHARED_FIELDS = (
    "backbone", "image_size", "grid_size", "stretch_views", "colour_bins", "embedding_size",
)  # fmt: skip
SIGLIP_WEIGHT, SIGLIP_WEIGHTS = 0.3, np.arange(0, 1.01, 0.05)  # in training; for val to choose
FALSE_FITS = 0.01  # the share of val's sentences that SigLIP may fit to an object of another kind
TRUE_FITS = 0.87  # the share that must fit their own object


@dataclass
class Trial:
    """A sentence, and the boxes to choose from, its target first."""

    text: str
    boxes: list[int]
    places: Tensor
    is_rule_based: bool = False
    siglip: Tensor | None = None  # its logits [boxes], where they have a picture


def _trials(examples: Sequence[TrainingExample], groups: Sequence[list[int]]) -> list[Trial]:
    trials = []
    for group in (group for group in groups if len(group) > 1):
        target = examples[group[0]]
        row = target.row
        places = places_of([examples[n].box for n in group], row["width"], row["height"])  # type: ignore[misc]
        is_rule_based = target.other_object is not None
        trials += [Trial(text, group, places, is_rule_based) for text in target.texts()]
    return trials


def _training_trials(examples: Sequence[TrainingExample]) -> list[list[Trial]]:
    """Among the objects of a kind, among all of the picture, and without a picture."""
    pictures = defaultdict(list)
    for index, example in enumerate(examples):
        pictures[example.digest].append(index)
    alike, mixed, unpictured = [], [], []
    for index, example in enumerate(examples):
        if example.is_pictured:
            alike.append([index, *example.rivals])
            mixed.append([index, *(other for other in pictures[example.digest] if other != index)])
        else:
            unpictured.append([index, *example.rivals])
    return [_trials(examples, groups) for groups in (alike, mixed, unpictured)]


def _with_distractors(
    referents: Sequence[TrainingExample],
) -> tuple[list[TrainingExample], list[list[int]]]:
    """The candidates that `--listener` hears, however small."""
    examples, groups = list(referents), []
    places = {(referent.digest, referent.box): index for index, referent in enumerate(examples)}
    for index, referent in enumerate(referents):
        row, group = referent.row, [index]
        for rival in distractors_of(row, row["width"], row["height"]):
            box = box_numbers(rival["bbox"])
            columns = {"ann_id": rival["ann_id"], "bbox": box, "category": rival["category"]}
            group.append(places.setdefault((referent.digest, box), len(examples)))
            if group[-1] == len(examples):
                examples.append(referent.with_other_object(columns, box, {}))
        groups.append(group)
    return examples, groups


def _heard(
    head: ListenerHead, trials: Sequence[Trial], looks: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Scores [trials, most boxes], with −∞ for padding; and if the boxes have `looks`, the fit of
    each sentence to each target, [trials, trials].
    """
    ids = head.token_ids([trial.text for trial in trials])
    if head.training:
        ids = ids.masked_fill((ids > UNKNOWN) & (torch.rand(ids.shape) < WORD_DROPOUT), UNKNOWN)
    boxes = pad_sequence([torch.tensor(trial.boxes) for trial in trials], True, -1)
    places = pad_sequence([trial.places for trial in trials], True)
    meanings = head.read(ids)
    seen = head.see(looks[boxes]) if boxes.max() < len(looks) else None
    scores = head(meanings, seen, places).masked_fill(boxes < 0, -torch.inf)
    return scores, None if seen is None else head.fits(meanings, seen[:, 0])


def _siglip_logits(trials: Sequence[Trial]) -> Tensor:
    return pad_sequence([trial.siglip for trial in trials if trial.siglip is not None], True)


def _ask_siglip(
    tower: TextTower,
    trials: Sequence[Trial],
    crops: Tensor,
    accelerator: Accelerator,
    options: TrainOptions,
) -> list[Tensor | None]:
    """Sets each trial's `siglip`, and gives its caption's vector. A place alone has none."""
    captions = [caption_of(trial.text) for trial in trials]
    distinct = sorted({caption for caption in captions if caption})
    vectors = dict(zip(distinct, text_vectors(tower, distinct, accelerator, options), strict=True))
    for trial, caption in zip(trials, captions, strict=True):
        trial.siglip = torch.zeros(len(trial.boxes))
        if caption:
            trial.siglip += tower.scale * crops[trial.boxes] @ vectors[caption] + tower.bias
    return [vectors[caption] if caption else None for caption in captions]


def _train_epoch(
    head: ListenerHead,
    optimiser: torch.optim.Optimizer,
    trials: Sequence[list[Trial]],
    looks: Tensor,
    options: TrainOptions,
) -> None:
    batches = []
    for pool, share in zip(trials, (1.0, MIXED_SHARE, options.unpictured_share), strict=True):
        weights = [options.other_objects if trial.is_rule_based else 1 for trial in pool]
        is_drawn = (torch.rand(len(pool)) < share * torch.tensor(weights)).tolist()
        drawn = [pool[n] for n in torch.randperm(len(pool)).tolist() if is_drawn[n]]
        drawn.sort(key=lambda trial: len(trial.boxes))  # little padding
        size = options.batch_size
        batches += [drawn[start : start + size] for start in range(0, len(drawn), size)]
    head.train()
    for index in torch.randperm(len(batches)):
        optimiser.zero_grad()
        scores, fits = _heard(head, batches[index], looks)
        misfit: Tensor | float = 0.0
        if fits is not None:
            scores = scores + SIGLIP_WEIGHT * _siglip_logits(batches[index])
            # Its own target counts as much as all others together.
            misfit = F.softplus(-fits.diagonal()).mean() + F.softplus(fits).mean()
        (misfit - scores.log_softmax(1)[:, 0].mean()).backward()
        optimiser.step()


def _fits_above(
    logits: Tensor, trials: Sequence[Trial], examples: Sequence[TrainingExample]
) -> float:
    """From SigLIP's `logits` [trials, boxes], where a box is of another picture and category."""
    foreign = [
        [
            other.digest != target.digest and not is_distractor(other.category, target.category)
            for other in examples
        ]
        for target in (examples[trial.boxes[0]] for trial in trials)
    ]
    wrong = logits[torch.tensor(foreign) & logits.isfinite()]
    if not len(wrong):
        raise InputError("A listener needs validation objects of more than one category. Add some.")
    return float(np.quantile(wrong.numpy(), 1 - FALSE_FITS))


def _suits_above(config: ListenerConfig, learned: Tensor, logits: Tensor) -> float:
    """From each val sentence's two scores for its own target. A place alone has no logit."""
    scores = learned + config.siglip_weight * logits
    scores[logits.isnan() | (logits > config.fits_above)] = torch.finfo(scores.dtype).max
    return float(scores.quantile(1 - TRUE_FITS, interpolation="lower"))


def _looks(
    examples: Sequence[TrainingExample], pair: Any, accelerator: Accelerator, options: TrainOptions
) -> Tensor:
    (model, processor), config = pair, pair[0].config
    cache = FeatureCache(model, "target", frozen_precision(options, accelerator), options.cache_dir)
    looks = []
    for example, file in zip(examples, cache.fill(examples, processor, accelerator), strict=True):
        row = example.row
        size = row["width"], row["height"], config.image_size, config.grid_size
        visible = torch.from_numpy(
            target_cells(box_numbers(row["bbox"]), *size, config.stretch_views).ravel()
        )
        looks.append(looks_of(model.encoder.backbone, torch.from_numpy(read_array(file)), visible))
    return torch.stack(looks)


def train_listener(options: TrainOptions) -> None:
    """Writes the epoch, and the weight of SigLIP beside it, with the least loss on val.
    An unfinished run goes on after its last whole epoch.
    """
    folder, options = RunFolder(options.output), options.with_preset("open")
    folder.check(resume=False, overwrite=False)
    corpus = read_corpus(options)
    identity = {"data": corpus.fingerprints, "epochs": options.epochs, **options.settings()}
    folder.refuse_other_run(identity)
    folder.claim()
    try:
        _train(options, corpus, folder, identity)
    finally:
        folder.lock.release(force=True)


class ListenerData(NamedTuple):
    """What the frozen towers make of a corpus. No epoch changes it."""

    config: ListenerConfig
    trials: list[list[Trial]]
    looks: Tensor
    val: list[Trial]
    val_looks: Tensor
    target_logits: Tensor  # SigLIP's, of each val sentence for its target; NaN for a place alone


def _prepared(options: TrainOptions, corpus: Corpus) -> ListenerData:
    accelerator, trials = start_accelerator(options), _training_trials(corpus.train)
    val_examples, val_groups = _with_distractors(corpus.val)
    val = _trials(val_examples, val_groups)
    if not trials[0] or not val:
        raise InputError("A listener needs images with two objects of one category. Add some.")
    pair = new_model("open", changes=options.model)
    shape = pair[0].to(accelerator.device).eval().config
    looks, val_looks = (
        _looks(examples, pair, accelerator, options) for examples in (corpus.pictured, val_examples)
    )

    siglip_model = load_siglip(shape.backbone)
    counts = Counter(word for text in corpus.sentences() for word in tokenize(text))
    config = ListenerConfig(
        **{name: getattr(shape, name) for name in SHARED_FIELDS},
        backbone_digest=weights_digest(siglip_model.state_dict()),
        suits_above=0.0,
        words=sorted(word for word, count in counts.items() if count >= options.min_word_count),
    )
    tower = TextTower(shape.backbone, accelerator.device, siglip_model)
    crops, val_crops = (part[:, : config.embedding_size] for part in (looks, val_looks))
    _ask_siglip(tower, [*trials[0], *trials[1]], crops, accelerator, options)
    vectors = _ask_siglip(tower, val, val_crops, accelerator, options)
    unknown = torch.full((config.embedding_size,), torch.nan)
    logits = torch.stack([unknown if vector is None else vector for vector in vectors])
    logits = tower.scale * logits @ val_crops.T + tower.bias
    config.fits_above = _fits_above(logits, val, val_examples)
    target_logits = logits[range(len(val)), [trial.boxes[0] for trial in val]]
    return ListenerData(config, trials, looks, val, val_looks, target_logits)


@torch.no_grad()
def _validate(head: ListenerHead, data: ListenerData) -> tuple[float, float]:
    """Sets SigLIP's weight and the threshold of `fits`, and gives the loss and the accuracy."""
    scores, fits = _heard(head.eval(), data.val, data.val_looks)
    assert fits is not None
    siglip, targets = _siglip_logits(data.val), torch.zeros(len(data.val), dtype=torch.long)
    loss, weight = min(
        (F.cross_entropy(scores + w * siglip, targets).item(), w) for w in SIGLIP_WEIGHTS
    )
    if not math.isfinite(loss):
        raise InputError("The listener's training diverged. Lower the learning rate.")
    data.config.siglip_weight = round(float(weight), 2)
    data.config.suits_above = _suits_above(data.config, fits.diagonal(), data.target_logits)
    return loss, ((scores + weight * siglip).argmax(1) == 0).float().mean().item()


def _train(
    options: TrainOptions, corpus: Corpus, folder: RunFolder, identity: dict[str, Any]
) -> None:
    data = _prepared(options, corpus)
    torch.manual_seed(options.seed)
    head = ListenerHead(data.config)
    adamw = torch.optim.AdamW(
        head.parameters(), options.learning_rate, weight_decay=options.weight_decay, fused=True
    )
    progress, state = folder.load_state() or (Progress(), None)
    if state:
        head.load_state_dict(state["weights"])
        adamw.load_state_dict(state["adamw"])
    folder.write_record(identity, progress, finished=False)

    def save(scratch: Path) -> None:
        scratch.mkdir()
        save_head(scratch, head, corpus.images())

    for epoch in range(progress.epoch, options.epochs):
        torch.manual_seed(options.seed * options.epochs + epoch)
        adamw.param_groups[0]["lr"] = options.learning_rate * (1 - epoch / options.epochs)
        _train_epoch(head, adamw, data.trials, data.looks, options)
        loss, right = _validate(head, data)
        logger.info(f"Epoch {epoch + 1}: validation loss {loss:.3f}, {right:.1%} understood.")
        progress.epoch = epoch + 1
        progress.history.append({"epoch": epoch + 1, "val_loss": loss, "val_accuracy": right})
        if progress.best is None or loss < progress.best["val_loss"]:
            progress.best = progress.history[-1]
            folder.save_best(save)
        folder.save_state(progress, {"weights": head.state_dict(), "adamw": adamw.state_dict()})
        folder.write_record(identity, progress, finished=progress.epoch == options.epochs)
