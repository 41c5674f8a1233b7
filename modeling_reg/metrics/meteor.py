"""METEOR 1.5 (Denkowski & Lavie 2014). Java aligns the words; the formula is applied here, so that
a resample needs no Java and no locale comes to read a decimal point.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from modeling_reg.metrics import meteor_java
from modeling_reg.text.tokenizer import tokenize

# The program's parameters for English.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

STATISTICS = (
    "meteor_length",
    "meteor_reference_length",
    "meteor_matched",
    "meteor_reference_matched",
    "meteor_chunks",
    "meteor_aligned",
)


def meteor_statistics(
    expressions: Sequence[str], references: Sequence[Sequence[str]]
) -> np.ndarray:
    """[items, STATISTICS], each against its best reference. Raises MeteorUnavailable."""
    # Tokens hold no line break and a bar is a token by itself, so no text can forge a separator.
    lines = [
        " ||| ".join(["SCORE", *(" ".join(tokenize(text)) for text in (*item, expression))])
        for expression, item in zip(expressions, references, strict=True)
    ]
    answers = np.array(meteor_java.ask(lines))
    words, function_words = answers[:, 0:2], answers[:, 2:4]  # [items, expression or reference]
    matches = answers[:, 4:20].reshape(-1, 4, 2, 2)  # [items, stage, content or function, side]
    chunks, aligned = answers[:, 20], answers[:, 21:23]

    lengths = DELTA * (words - function_words) + (1 - DELTA) * function_words
    matched = np.einsum("iskd,s,k->id", matches, STAGE_WEIGHTS, [DELTA, 1 - DELTA])
    in_one_piece = (chunks == 1) & (matches.sum(axis=(1, 2)) == words).all(axis=1)
    return np.column_stack([lengths, matched, np.where(in_one_piece, 0, chunks), aligned.mean(1)])


def meteor_from_sums(sums: Mapping[str, np.ndarray]) -> np.ndarray:
    """METEOR, from 0 to 1, of corpora whose STATISTICS sum to `sums`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = sums["meteor_matched"] / sums["meteor_length"]
        recall = sums["meteor_reference_matched"] / sums["meteor_reference_length"]
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        penalty = GAMMA * (sums["meteor_chunks"] / sums["meteor_aligned"]) ** BETA
    return np.where(sums["meteor_aligned"] == 0, 0.0, mean * (1 - penalty))
