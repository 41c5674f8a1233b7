"""Checkpoints of the authors' code, as ours."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from modeling_reg.checkpoints.cards import converted_card
from modeling_reg.checkpoints.loading import assemble, bert_tokenizer
from modeling_reg.checkpoints.saving import checkpoint_files, save_checkpoint
from modeling_reg.core.errors import InputError
from modeling_reg.core.outputs import output_folder, refuse_existing, refuse_inputs
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.layers import sinusoids

RENAMES = (
    (r"^backbone\.", "encoder.backbone."),
    (r"^input_proj\.", "encoder.projection."),
    (r"^loc_proj\.", "encoder.location_projection."),
    (r"^transformer\.embeddings\.LayerNorm", "decoder.embedding_norm"),
    (r"^transformer\.embeddings\.", "decoder."),
    (r"^transformer\.", ""),
    (r"\.tgt_self_attn\.", ".self_attn."),
    (r"\.tgt_src_cross_attn\.", ".cross_attn."),
    (r"\.ff\.sublayer\.0\.", ".feed_forward.fc1."),
    (r"\.ff\.sublayer\.2\.", ".feed_forward.fc2."),
    (r"\.ff\.", ".feed_forward."),
    (r"\.sublayer\.", "."),
    (r"^mlp\.layers\.2\.", "head.4."),
    (r"^mlp\.layers\.1\.", "head.2."),
    (r"^mlp\.layers\.0\.", "head.0."),
)
SINUSOID_TABLE = "transformer.positional_encoding.pe"


def read_weights(path: Path) -> dict[str, Tensor]:
    """Loads tensors and NumPy scalars, and nothing that could run code."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [np.dtype, scalar, (scalar, "numpy.core.multiarray.scalar")]
    allowed += [type(np.dtype(kind)) for kind in (np.float64, np.float32, np.int64)]
    try:
        with torch.serialization.safe_globals(allowed):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than tensors and numbers, and was not loaded. "
            "Give a .pth file that the authors' training script wrote."
        ) from error
    weights = content.get("model_state_dict", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(v, Tensor) for v in weights.values()):
        raise InputError(
            f"{path} has no 'model_state_dict'. Give a checkpoint of the authors' code."
        )
    return {str(name).removeprefix("module."): value for name, value in weights.items()}


def rename(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, value in weights.items():
        if name == SINUSOID_TABLE or name.endswith("num_batches_tracked"):
            continue
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        if "in_proj_" in name:
            for part, piece in zip("qkv", value.chunk(3), strict=True):
                renamed[name.replace("in_proj_", f"{part}_proj.")] = piece
        else:
            renamed[name] = value.flatten(1) if name == "encoder.projection.weight" else value
    return renamed


def convert(path: Path, output: Path, overwrite: bool = False) -> None:
    refuse_existing(output, overwrite, checkpoint_files)
    refuse_inputs(output, [path])
    original = read_weights(path)
    weights = rename(original)
    model, processor = assemble(RegConfig(training_protocol="original"), bert_tokenizer())
    shapes = {name: value.shape for name, value in weights.items()}
    wanted = {name: value.shape for name, value in model.state_dict().items()}
    unmatched = sorted({name for name, _ in shapes.items() ^ wanted.items()})
    table = original.get(SINUSOID_TABLE)
    if table is not None and not torch.allclose(
        table[:, 0], sinusoids(len(table), table), atol=1e-3
    ):
        unmatched.append(SINUSOID_TABLE)
    if unmatched:
        raise InputError(
            f"{path} is not the paper's model: {len(unmatched)} tensors differ, such as "
            f"{unmatched[0]}. Give one trained with location and context, and the default sizes."
        )
    model.load_state_dict(weights)
    with output_folder(output, overwrite, checkpoint_files) as folder:
        save_checkpoint(folder, model, processor, converted_card(model, path.name))
