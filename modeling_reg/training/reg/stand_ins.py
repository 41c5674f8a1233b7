"""For a referent without a picture, pictured objects of its category that suit its sentences."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from modeling_reg.core.cache import read_array
from modeling_reg.core.layout import centre_weights
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.text.tokenizer import tokenize
from modeling_reg.text.word_lists import LISTENER_LINKS, LISTENER_PLACES
from modeling_reg.training.corpus import TrainingExample
from modeling_reg.training.feature_cache import FeatureCache
from modeling_reg.training.optimiser import minimised
from modeling_reg.training.reg.batching import RegBatcher

logger = logging.getLogger(__name__)

STAND_INS = 8  # of each referent, of which every epoch draws one
WORDS, COMPONENTS, STEPS = 500, 256, 40
PENALTY = 150.0  # chosen by the likelihood of val's words
ROWS_PER_PASS, PICTURES_PER_PASS = 1024, 8


def stand_ins(
    batcher: RegBatcher, cache: FeatureCache, processor: RegProcessor
) -> dict[int, Sequence[int]]:
    """By place in the batcher's examples. A referent of a category that nothing shows has none."""
    examples = batcher.examples
    smallest = min(e.box_share for e in examples if e.is_pictured and e.other_object is None)
    pool = [n for n, e in enumerate(examples) if e.is_pictured and e.box_share >= smallest]
    looks = torch.stack([*_looks(batcher, pool, cache, processor)])
    words = words_of(examples)
    log_probs = word_log_probs(examples, words, pool, looks)

    lenders, borrowers = defaultdict(list), defaultdict(list)
    for row, index in enumerate(pool):
        lenders[examples[index].category].append(row)
    for index, example in enumerate(examples):
        if not example.is_pictured:
            borrowers[example.category].append(index)
    random = torch.Generator().manual_seed(batcher.options.seed)
    chosen: dict[int, Sequence[int]] = {}
    for category in (category for category in borrowers if category in lenders):
        rows = torch.tensor(lenders[category])
        for part in torch.tensor(borrowers[category]).split(ROWS_PER_PASS):
            # By Bayes' rule, from the probability of the referent's words under each one's looks.
            fits = torch.from_numpy(words[part.numpy()] @ log_probs[rows].T.numpy())
            drawn = torch.multinomial(fits.softmax(1), STAND_INS, True, generator=random)
            chosen |= zip(part.tolist(), torch.tensor(pool)[rows[drawn]].tolist(), strict=True)
    if lacking := [category for category in borrowers if category not in lenders]:
        count = sum(len(borrowers[category]) for category in lacking)
        logger.info(
            f"No pictured object has the category of {count:,} unpictured referents, such as "
            f"{lacking[0]}, so their target is hidden."
        )
    return chosen


def _looks(
    batcher: RegBatcher, pool: list[int], cache: FeatureCache, processor: RegProcessor
) -> Iterator[Tensor]:
    """Each target's features, as a mean over its visible cells that favours the centre."""
    central = centre_weights(processor.image_processor.grid_size)
    for start in range(0, len(pool), PICTURES_PER_PASS):
        part = pool[start : start + PICTURES_PER_PASS]
        if batcher.feature_files:
            features = [read_array(batcher.feature_files[0][index]) for index in part]
        else:
            features = [*cache.compute([batcher.examples[index] for index in part], processor)]
        for index, cells in zip(part, features, strict=True):
            weights = torch.from_numpy(central * batcher.cells_of(index))
            yield F.normalize(weights.float(), p=1, dim=0) @ torch.from_numpy(cells).float()


def words_of(examples: Sequence[TrainingExample]) -> sparse.csr_array:
    """[examples, words]: which of the commonest words for looks people used for each."""
    skipped = LISTENER_PLACES | LISTENER_LINKS
    used = [
        sorted({*tokenize(" ".join(e.texts()))} - skipped) if e.other_object is None else []
        for e in examples
    ]
    common = Counter(word for words in used for word in words).most_common(WORDS)
    columns = {word: column for column, (word, _) in enumerate(common)}
    cells = [
        (n, columns[word]) for n, words in enumerate(used) for word in words if word in columns
    ]
    shape = len(examples), max(1, len(columns))
    return sparse.csr_array(
        (np.ones(len(cells), np.float32), np.array(cells, int).reshape(-1, 2).T), shape
    )


def word_log_probs(
    examples: Sequence[TrainingExample], words: sparse.csr_array, pool: list[int], looks: Tensor
) -> Tensor:
    """[pool, words]: a category's words, as a regression on the `looks` shifts them."""
    numbers: dict[str | None, int] = {}
    categories = np.array([numbers.setdefault(e.category, len(numbers)) for e in examples])
    members = sparse.csr_array(
        (np.ones(len(examples), np.float32), (categories, range(len(examples))))
    )
    prior = torch.from_numpy((members @ words).toarray() + 0.1).log()[categories[pool]]

    centred = looks - looks.mean(0)
    directions = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -COMPONENTS:]
    inputs = centred @ directions
    inputs = inputs / inputs.std(0, correction=0).clamp(min=1e-6).sqrt()  # half whitened
    inputs = inputs / inputs.square().mean().sqrt().clamp(min=1e-6)
    counts = torch.from_numpy(words[pool].toarray())

    def log_probs(weights: Tensor) -> Tensor:
        return (prior + inputs @ weights).log_softmax(1)

    def loss(weights: Tensor) -> Tensor:
        return PENALTY * weights.square().sum() - (counts * log_probs(weights)).sum()

    return log_probs(minimised(loss, torch.zeros(inputs.shape[1], words.shape[1]), STEPS))
