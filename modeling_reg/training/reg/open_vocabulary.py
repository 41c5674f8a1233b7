"""Giving a new model its nouns, and the vectors by which it tells their kinds apart."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from PIL import Image
from torch import Tensor

from modeling_reg.checkpoints.backbones import TextTower
from modeling_reg.core.cache import read_array
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.image_processing_reg import normalise_pixels, square_view
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.text.nouns import kind_of, kinds, unsaid_phrases
from modeling_reg.training.corpus import TrainingExample
from modeling_reg.training.feature_cache import FeatureCache, text_vectors
from modeling_reg.training.hardware import frozen_precision
from modeling_reg.training.optimiser import minimised
from modeling_reg.training.options import TrainOptions

logger = logging.getLogger(__name__)

# Chosen on val: docs/concepts/model.md#the-open-vocabulary.
PENALTY, IMAGINED_WEIGHT, IMAGINED_LIKENESS = 2e-6, 0.3, 0.3
IMAGINED_EACH, STEPS, STEP_SIZE = 2, 100, 10.0
BLANK_WORD, BLANK_CAPTION, BLANK_VIEWS = "thing", "random noise", 64


def kind_words() -> list[tuple[str, ...]]:
    """Of each kind of a new model. The last is the blank kind, for a view that shows nothing."""
    return [*(kind.words for kind in kinds()), (BLANK_WORD,)]


def blank_views(config: RegConfig) -> Tensor:
    """[BLANK_VIEWS, 3, size, size]: flat colours, and noise in colour or grey of any grain."""
    random, views = np.random.default_rng(0), []
    for _ in range(BLANK_VIEWS):
        shape = (
            *np.exp(random.uniform(np.log(16), np.log(640), 2)).astype(int),
            random.choice([1, 3, 3]),
        )
        base, spread = random.uniform(0, 255, shape[2]), random.choice([0, 30, 80])
        pixels = (
            random.uniform(0, 256, shape)
            if random.random() < 0.4
            else random.normal(base, spread, shape)
        )
        picture = Image.fromarray(
            np.broadcast_to(pixels.clip(0, 255), (*shape[:2], 3)).astype(np.uint8)
        )
        view = square_view(picture, config.image_size, stretch=config.stretch_views)
        views.append(normalise_pixels(np.asarray(view)))
    return torch.from_numpy(np.stack(views))


@torch.no_grad()
def set_nouns(model: RegForConditionalGeneration, tokenizer: Any) -> None:
    vocabulary, head = tokenizer.get_vocab(), model.head
    namings = [(n, vocabulary[word]) for n, words in enumerate(kind_words()) for word in words]
    head.kind_of, head.word_of = (torch.tensor(column) for column in zip(*namings, strict=True))
    model.decoder.is_noun[head.word_of] = 1
    model.decoder.word_embeddings.weight[head.word_of] = 0  # which most of them will stay
    for parameter in head.get_submodule("namings").parameters():
        parameter.zero_()


def fitted_vectors(texts: Tensor, scale: float, crops: Tensor, labels: Tensor) -> Tensor:
    """SigLIP's own classifier [kinds, embedding], with the rows of the kinds in `labels` refitted.

    Fitted on their crops alone, those kinds would claim everything. So each other kind gets
    imagined crops: a real one, less its kind's mean, moved towards the other kind's text.
    """
    vectors, (known, classes) = scale * texts, labels.unique(return_inverse=True)
    is_other = ~torch.isin(torch.arange(len(texts)), known)
    means = torch.stack([crops[classes == index].mean(0) for index in range(len(known))])
    towards = (texts[is_other] - texts.mean(0)).repeat(IMAGINED_EACH, 1)
    drawn = torch.randint(len(crops), (len(towards),), generator=torch.Generator().manual_seed(0))
    imagined = crops.mean(0) + crops[drawn] - means[classes[drawn]] + IMAGINED_LIKENESS * towards

    inputs = torch.cat([crops, F.normalize(imagined, dim=1)])
    answers = F.pad(classes, (0, len(imagined)), value=len(known))  # that class is "another kind"
    start = inputs @ vectors[known].T
    others = (inputs @ vectors[is_other].T).logsumexp(1, keepdim=True)

    def loss(change: Tensor) -> Tensor:
        logits = torch.cat([start + inputs @ (STEP_SIZE * change).T, others], dim=1)
        real, unreal = F.cross_entropy(logits, answers, reduction="none").tensor_split([len(crops)])
        penalty = PENALTY * (STEP_SIZE * change).square().sum()
        return real.mean() + IMAGINED_WEIGHT * unreal.mean() + penalty

    change = minimised(loss, torch.zeros_like(vectors[known]), STEPS)
    return vectors.index_add(0, known, STEP_SIZE * change)


def fit_kinds(
    model: RegForConditionalGeneration,
    processor: RegProcessor,
    examples: Sequence[TrainingExample],
    accelerator: Accelerator,
    options: TrainOptions,
) -> None:
    """From the kinds' captions, blank views, and the examples whose category is a kind."""
    tower = TextTower(model.config.backbone, accelerator.device)
    captions = [*(kind.caption for kind in kinds()), BLANK_CAPTION]
    texts = text_vectors(tower, captions, accelerator, options)
    cache = FeatureCache(model, "target", frozen_precision(options, accelerator), options.cache_dir)
    named = [example for example in examples if kind_of(example.category) is not None]
    cells = [read_array(file)[0].copy() for file in cache.fill(named, processor, accelerator)]
    for views in blank_views(model.config).split(8):
        cells += [*cache.extract(views)[:, 0]]
    crops = model.encoder.backbone.embeddings(torch.from_numpy(np.stack(cells)).float())  # type: ignore[operator]
    labels = torch.tensor([kind_of(e.category) for e in named] + [len(texts) - 1] * BLANK_VIEWS)
    model.head.kind_vectors = fitted_vectors(texts, tower.scale, crops, labels).to(model.device)
    logger.info(f"Fitted {len(labels.unique()) - 1} of {len(kinds()):,} kinds to their boxes.")


def keep_people_plain(
    model: RegForConditionalGeneration, tokenizer: Any, spared: Iterable[str] = ()
) -> None:
    """`generate` then never says these. They are still read in a given expression."""
    vocabulary, generation = tokenizer.get_vocab(), model.generation_config
    phrases = [
        [vocabulary[word] for word in phrase]
        for phrase in unsaid_phrases(spared)
        if vocabulary.keys() >= set(phrase)
    ]
    words = {ids[0] for ids in phrases if len(ids) == 1}
    generation.suppress_tokens = sorted(words.union(generation.suppress_tokens or ()))
    generation.bad_words_ids = [ids for ids in phrases if len(ids) > 1] or None
