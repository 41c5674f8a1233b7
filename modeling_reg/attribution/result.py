"""The one result type of every attribution method. Plain NumPy: reading it needs no torch."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modeling_reg.attribution.measures import delta, shares_norm
from modeling_reg.model.boxes import Box
from modeling_reg.model.layout import PartitionLayout


@dataclass(frozen=True)
class Word:
    """`expression[start:end]` is the word. The end token is an empty span after the last word."""

    text: str
    start: int
    end: int
    log_prob: float
    is_end: bool = False


@dataclass
class Readout:
    """Shares of one side of the model, one row per sample: a word, or the encoder's only one.

    `shares` and `maps` cover the chosen layers; the finer arrays always cover all of them.
    What a method does not define is None.
    """

    shares: np.ndarray  # [samples, partitions]
    maps: np.ndarray | None = None  # [samples, positions], summing to `shares`
    layer_shares: np.ndarray | None = None  # [samples, layers, partitions]
    head_shares: np.ndarray | None = None  # [samples, layers, heads, partitions]
    layer_maps: np.ndarray | None = None  # [samples, layers, positions]
    head_maps: np.ndarray | None = None  # [samples, layers, heads, positions]
    # For a model without an encoder: the part that went to no partition, before normalising.
    outside: np.ndarray | None = None  # [samples]
    layer_outside: np.ndarray | None = None  # [samples, layers]
    head_outside: np.ndarray | None = None  # [samples, layers, heads]
    sinks: np.ndarray | None = None  # [samples, partitions]: the part of a share that lies on sinks


@dataclass
class Attribution:
    """What one method says about one expression."""

    decoder: Readout
    encoder: Readout | None = None
    signed: np.ndarray | None = None  # [words, partitions]: Shapley values
    hidden_log_probs: np.ndarray | None = None  # [words, partitions]: with that one hidden
    prefix: np.ndarray | None = None  # [words]: ALTI's share of the text so far


@dataclass
class Description:
    """An expression for one box, and each requested method's account of it."""

    box: Box
    expression: str
    words: list[Word]
    layout: PartitionLayout  # this box's own
    visible: np.ndarray  # [positions], bool
    attributions: dict[str, Attribution] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)

    @property
    def log_prob(self) -> float:
        return sum(word.log_prob for word in self.words)

    @property
    def chance(self) -> np.ndarray:
        """The shares of attention that is spread evenly over the visible tokens."""
        return self.layout.shares(self.visible)

    @property
    def hidden(self) -> list[str]:
        """The partitions of which no token is visible."""
        return [part.name for part in self.layout.partitions if not part.of(self.visible).any()]

    def to_dict(self, method: str) -> dict[str, Any]:
        """The JSON form that the pipeline and `refexp describe --json` give."""
        result = self.attributions[method]
        decoder = result.decoder
        return {
            "box": list(self.box),
            "expression": self.expression,
            "log_prob": self.log_prob,
            "method": method,
            "flags": list(self.flags),
            "visible": self._by_name(self.layout.sums(self.visible)),
            "chance": self.readout(self.chance),
            "encoder": self.readout(result.encoder.shares[0]) if result.encoder else None,
            "words": [
                {
                    "word": word.text,
                    "is_end": word.is_end,
                    "log_prob": word.log_prob,
                    "signed": None if result.signed is None else self._by_name(result.signed[i]),
                    "prefix": None if result.prefix is None else float(result.prefix[i]),
                    **self.readout(decoder.shares[i]),
                    "outside": None if decoder.outside is None else float(decoder.outside[i]),
                    "sinks": None if decoder.sinks is None else self._by_name(decoder.sinks[i]),
                }
                for i, word in enumerate(self.words)
            ],
        }

    def _by_name(self, values: np.ndarray) -> dict[str, float | None]:
        pairs = zip(self.layout.names, values.tolist(), strict=True)
        return {name: None if math.isnan(value) else value for name, value in pairs}

    def readout(self, shares: np.ndarray) -> dict[str, Any]:
        """α, α-norm and Δ of one sample of this box."""
        difference = float(delta(shares, self.layout.names))
        return {
            "shares": self._by_name(shares),
            "shares_norm": self._by_name(shares_norm(shares, self.layout.sizes)),
            "delta": None if math.isnan(difference) else difference,
        }
