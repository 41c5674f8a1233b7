"""The registry: a new method is one file with `attribute`, and one line here."""

from collections.abc import Callable

from modeling_reg.attribution import alti, attention, norm, rollout, shapley, value_zeroing
from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.result import Attribution

METHODS: dict[str, Callable[[Batch], list[Attribution]]] = {
    "attention": attention.attribute,
    "norm": norm.attribute,
    "rollout": rollout.attribute,
    "alti": alti.attribute,
    "value-zeroing": value_zeroing.attribute,
    "shapley": shapley.attribute,
}
