"""The way from a prompt that shows nothing to a box's own, token by token."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from modeling_reg.speakers.seam import Blend
from modeling_reg.speakers.vlm.passes import forward
from modeling_reg.speakers.vlm.seeing import Eyes, VlmSeen

UNKNOWN = "?"  # stands for each token of the location


def blend(eyes: Eyes, seen: VlmSeen, ids: list[int]) -> Blend:
    """The baseline has grey pictures, and a question mark for each token of the location."""
    model, encoder, device = eyes.model, eyes.encoder, eyes.model.device
    whole, table = seen.context.extended(ids[:-1]), model.get_input_embeddings()
    grey = eyes.tower.features(encoder(Image.new("RGB", seen.size), seen.box, blank=True)).rows
    mark = encoder.processor.tokenizer.encode(UNKNOWN, add_special_tokens=False)[-1]
    unknown, later = table(torch.tensor([mark], device=device)).detach(), (0, len(ids) - 1)
    in_partition = F.pad(torch.from_numpy(seen.layout.members().any(0)), later).to(device)
    kept = whole.visible | eyes.cached  # a recurrent layer heeds no mask
    grey, whole = grey[kept[whole.is_image]], whole.only(kept)
    is_image = whole.is_image.to(device)

    def log_probs(amounts: Tensor) -> Tensor:  # [positions] -> [tokens]
        amounts = F.pad(amounts.to(device), later).where(in_partition, 1)[kept][:, None]

        def between(start: Tensor, end: Tensor, parts: Tensor) -> Tensor:
            return (start + parts.to(end.device) * (end - start)).to(end.dtype)

        def text(_: Any, __: Any, tokens: Tensor) -> Tensor:
            # Some models also embed the image token alone, to find its places.
            is_prompt = tokens.shape[:-1] == (1, len(amounts))
            return (
                between(unknown, tokens, amounts.where(~is_image[:, None], 1))
                if is_prompt
                else tokens
            )

        rows = between(grey, whole.features.rows, amounts[is_image])
        context = replace(whole, features=replace(whole.features, rows=rows))
        with table.register_forward_hook(text):
            logits = forward(model, context.inputs(device), None, len(ids))[0]
        return -F.cross_entropy(
            logits.float(), torch.tensor(ids).to(logits.device), reduction="none"
        )

    return lambda amounts: torch.stack([log_probs(row) for row in amounts])
