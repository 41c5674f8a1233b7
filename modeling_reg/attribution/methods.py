"""The registry: a new method is one file with `attribute`, and one line here."""

from collections.abc import Callable

from modeling_reg.attribution import attention
from modeling_reg.attribution.batch import Batch
from modeling_reg.attribution.result import Attribution

METHODS: dict[str, Callable[[Batch], list[Attribution]]] = {
    "attention": attention.attribute,
}
