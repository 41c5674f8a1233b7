"""The registry. A new method is an entry here, and a file of its name with `attribute(batch)`.

Needs no torch: a method's file is imported when it first runs.
"""

from collections.abc import Iterable
from importlib import import_module
from typing import Any, NamedTuple

from modeling_reg.attribution.result import Attribution
from modeling_reg.core.errors import InputError
from modeling_reg.speakers.abilities import (
    AdditiveBlocks,
    AttentionValues,
    AttentionWeights,
    InputGradients,
    InputTraces,
)
from modeling_reg.speakers.base import Ability, Speaker

ALL, BOTH = "all", "both"
MEASURES = ("shapley", "attention")  # what a word depended on, and where the model looked


class Method(NamedTuple):
    needs: tuple[Ability, ...]
    brief: str  # in the demo
    note: str  # in the report
    signed: str = ""  # what its values are called, if they divide a log-probability
    has_maps: bool = True
    hides: bool = False  # it runs the model with partitions hidden


METHODS = {
    "attention": Method(
        (AttentionWeights,),
        "Attention shows where the model looked, which need not be what the word depended on.",
        "Attention weights show where the model looked, which need not be what a word depended "
        "on. Earlier layers have also mixed the states.",
    ),
    "norm": Method(
        (AttentionValues,),
        "Attention weighted by the length of what each position passes on.",
        "The length of each position's weighted value. Like attention, it stops at mixed states.",
    ),
    "rollout": Method(
        (AttentionWeights, InputTraces),
        "Attention followed back through the layers to the input.",
        "Attention multiplied through the layers, back to the input.",
    ),
    "alti": Method(
        (AttentionValues, InputTraces, AdditiveBlocks),
        "Each position's contribution, followed back through all layers to the input.",
        "Each position's contribution to the blocks' outputs, followed back to the input.",
    ),
    "value-zeroing": Method(
        (AttentionValues,),
        "How much a layer's output changes when a partition's values are zeroed.",
        "How far a layer's output moves when a partition's values are zeroed. It stops at "
        "mixed states.",
        has_maps=False,
    ),
    "shapley": Method(
        (),
        "A Shapley value is what a partition adds to the word's log-probability: a negative one "
        "speaks against the word. The baseline is what is left with nothing visible.",
        "How much each partition changes a word's log-probability, over every way of hiding "
        "partitions. Shares and Δ compare the sizes of those changes, whether for the word or "
        "against it: read them beside the signed values. Chance is an equal share for each.",
        "Shapley values",
        has_maps=False,
        hides=True,
    ),
    "gradient": Method(
        (InputGradients,),
        "A value is what a partition adds to the word's log-probability, against the baseline of a "
        "grey picture and no location. Red cells speak for the word, and blue ones against.",
        "Integrated gradients: what each input token adds to a word's log-probability, against a "
        "grey picture and no location. Shares and Δ compare the sizes of the partitions' sums, "
        "whether for the word or against it: read them beside the signed values. Chance is an "
        "equal share for each.",
        "integrated gradients",
    ),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"Unknown method '{name}'. Choose from: {', '.join([BOTH, *METHODS])}.")
    return METHODS[name]


def spelled_out(name: str) -> tuple[str, ...]:
    """The methods behind a name that a user gave for one result."""
    if name != BOTH:
        method_named(name)
    return MEASURES if name == BOTH else (name,)


def methods_of(speaker: Speaker) -> list[str]:
    return [name for name, method in METHODS.items() if all(map(speaker.supports, method.needs))]


def attribute(name: str, batch: Any) -> list[Attribution]:
    return import_module(f"{__package__}.{name.replace('-', '_')}").attribute(batch)


def leading_first(methods: Iterable[str]) -> list[str]:
    """The distinct methods as they are shown: Shapley values lead, and attention is beside them."""
    names = list(dict.fromkeys(methods))
    first = [name for name in MEASURES if name in names] if MEASURES[0] in names else []
    return list(dict.fromkeys([*first, *names]))


def leading(methods: Iterable[str]) -> list[str]:
    """Those that are shown unasked: both measures, or else the first method."""
    names = leading_first(methods)
    return names[:2] if tuple(names[:2]) == MEASURES else names[:1]
