"""A bar for a pass that takes long, counted in the model's layers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm.auto import tqdm
from transformers.modeling_layers import GradientCheckpointingLayer

PATIENCE = 4  # seconds


@contextmanager
def progress(model: Any, label: str, tower_passes: int) -> Iterator[None]:
    layers = [own for own in model.modules() if isinstance(own, GradientCheckpointingLayer)]
    depth = model.config.get_text_config().num_hidden_layers
    total = (len(layers) - depth) * tower_passes + depth
    bar = tqdm(desc=label, total=total, unit=" layers", delay=PATIENCE, leave=False, disable=None)

    def count(*_: Any) -> None:
        bar.update()

    with bar, ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(count))
        yield
