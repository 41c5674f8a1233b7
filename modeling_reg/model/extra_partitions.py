"""The hook through which a user adds a partition to the model's input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modeling_reg.core.errors import InputError

Values = Callable[[Mapping[str, Any]], Sequence[float]]
RESERVED = ("target", "location", "context", "prefix", "image", "box", "bbox", "objects")


@dataclass(frozen=True)
class ExtraPartition:
    size: int
    values: Values


REGISTERED: dict[str, ExtraPartition] = {}


def register_partition(name: str, size: int, values: Values) -> None:
    """Add an input to the paper's model, which `refexp train --partitions` can then name.

    Args:
        name: Letters, digits and underscores.
        size: Its number of tokens.
        values: A function from a row of the data to `size` numbers. Each scales a learned
            embedding, and a zero hides its token.
    """
    if not name.isidentifier() or name in RESERVED or size < 1:
        raise InputError(
            f"Cannot register '{name}' with size {size}. Use a size of 1 or more, and a name of "
            f"letters, digits and underscores other than {', '.join(RESERVED)}."
        )
    REGISTERED[name] = ExtraPartition(size, values)


def partition_values(name: str, size: int, referent: Mapping[str, Any]) -> np.ndarray:
    """The referent's own entry under `name`, else what the registered function gives."""
    if referent.get(name) is not None:
        given = referent[name]
    elif name in REGISTERED:
        given = REGISTERED[name].values(referent)
    else:
        raise InputError(
            f"The model has the partition '{name}', and nothing supplies its values. Pass the file "
            f"that registers it with --plugin, or give each referent a '{name}' entry."
        )
    values = np.asarray(given, dtype=np.float32)
    if values.shape != (size,) or not np.isfinite(values).all():
        raise InputError(f"The partition '{name}' needs {size} finite numbers, but got {given}.")
    return values
