"""A listener's folder. It holds the trained head; SigLIP comes from the Hub."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save
from transformers.utils import cached_file

from modeling_reg.checkpoints.hub import fetching
from modeling_reg.checkpoints.provenance import write_training_images
from modeling_reg.listeners.embedding.head import FORMAT_VERSION, ListenerConfig, ListenerHead
from modeling_reg.model.errors import InputError

WEIGHTS = "model.safetensors"


def save_head(folder: Path, head: ListenerHead, training_images: Iterable[str]) -> None:
    (folder / "config.json").write_text(head.config.model_dump_json(indent=1), encoding="utf-8")
    (folder / WEIGHTS).write_bytes(save({k: v.cpu() for k, v in head.state_dict().items()}))
    write_training_images(folder, training_images)


def load_head(source: str, saved: dict[str, Any]) -> ListenerHead:
    with fetching(source):
        if saved.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"A newer release wrote {source}. Upgrade refexp-partitions.")
        head = ListenerHead(ListenerConfig(**saved))
        head.load_state_dict(load_file(str(cached_file(source, WEIGHTS))))
    if not all(weights.isfinite().all() for weights in head.parameters()):
        raise InputError(f"The weights of {source} are damaged. Copy its {WEIGHTS} again.")
    return head.eval()
