"""Exact Shapley values of each word's log-probability, with the partitions as players.

A coalition is a number whose bit `i` is set if partition `i` is in it.
"""

from math import comb

import numpy as np

from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.result import Attribution, Readout
from modeling_reg.core.layout import normalise


def attribute(batch: Batch) -> list[Attribution]:
    bits = 1 << np.arange(len(batch.speaker.info.partitions))
    everyone = int(bits.sum())
    present = np.stack([encoding.layout.sums(encoding.visible) > 0 for encoding in batch.encodings])
    # A partition with no visible token changes nothing. Coalitions that differ only in it share
    # one run, which saves time and makes its value exactly zero.
    runs = [
        [
            everyone if coalition & players == players else coalition & players
            for coalition in range(everyone + 1)
        ]
        for players in (present @ bits).tolist()
    ]
    log_probs = {coalition: _log_probs(batch, coalition) for coalition in set().union(*runs)}
    results = []
    for sentence, coalitions in enumerate(runs):
        worth = np.stack([log_probs[coalition][sentence] for coalition in coalitions], axis=-1)
        signed = shapley_values(worth)
        results.append(
            Attribution(
                decoder=Readout(normalise(np.abs(signed))),
                signed=signed,
                hidden_log_probs=worth[:, everyone - bits],
            )
        )
    return results


def shapley_values(worth: np.ndarray) -> np.ndarray:
    """[..., coalitions] -> [..., players]: the gain on joining, averaged over all orders."""
    players = worth.shape[-1].bit_length() - 1
    values = np.zeros((*worth.shape[:-1], players))
    for player in range(players):
        for others in range(worth.shape[-1]):
            if not others >> player & 1:
                gain = worth[..., others | 1 << player] - worth[..., others]
                values[..., player] += gain / (players * comb(players - 1, others.bit_count()))
    return values


def _log_probs(batch: Batch, coalition: int) -> list[np.ndarray]:
    """Per sentence [words], with every partition outside the coalition hidden."""
    names = batch.speaker.info.partitions
    absent = [name for bit, name in enumerate(names) if not coalition >> bit & 1]
    tokens = batch.log_probs
    if absent:
        tokens = batch.speaker.log_probs(batch.encodings, batch.sentences, absent)
    return batch.by_word(tokens, add=True)
