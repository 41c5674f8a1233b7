"""The costly part: a referent's pictures through the tower, and its prompt through the model."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import DynamicCache

from modeling_reg.model.boxes import Box
from modeling_reg.model.errors import InputError
from modeling_reg.precision.arithmetic import Arithmetic
from modeling_reg.speakers.seam import Conditions, Seen
from modeling_reg.speakers.subjects import Subject
from modeling_reg.speakers.vlm.encoding import Encoded, Encoder
from modeling_reg.speakers.vlm.families import TESTED
from modeling_reg.speakers.vlm.openings import Openings
from modeling_reg.speakers.vlm.passes import (
    Context,
    Stack,
    forward,
    run_visible,
    unchanged_keys,
    with_keys,
)
from modeling_reg.speakers.vlm.pictures import with_noise
from modeling_reg.speakers.vlm.progress import progress
from modeling_reg.speakers.vlm.prompts import Prompt
from modeling_reg.speakers.vlm.tower import Tower

logger = logging.getLogger(__name__)

NEUTRAL_REQUEST = "Describe the picture."
MANY_TOKENS = 600  # of pictures, on a CPU


@dataclass(eq=False)
class VlmSeen(Seen):
    context: Context
    own: dict[str, list[int]]  # the positions that are a partition's alone, and can be masked
    conditions: Conditions
    subject: Subject | None  # where hiding needs its picture again
    box: Box
    size: tuple[int, int]  # of the photograph
    opening: int  # how many of the first tokens are the same for all boxes of the photograph

    @property
    def values(self) -> bool:
        return self.conditions.values

    @property
    def nbytes(self) -> int:
        width, height = self.subject.picture.size if self.subject else (0, 0)
        return self.context.nbytes + 4 * width * height


class Eyes:
    def __init__(self, model: Any, encoder: Encoder, arithmetic: Arithmetic, cached: bool) -> None:
        """Unless `cached`, some layer has no keys and values, and each pass is a whole one."""
        self.model, self.encoder, self.cached = model, encoder, cached
        self.tower = Tower(model, encoder.family.views_axis, arithmetic)
        self.openings = Openings(model)
        self.is_checked = encoder.kind in TESTED and not model.is_remote_code()
        self.request: list[int] | None = None
        self.said_slow = False

    def see(self, subject: Subject, conditions: Conditions) -> VlmSeen:
        try:
            encoded = self.encoder(with_noise(subject, conditions), subject.box, conditions.hide)
            self._check_length(encoded)
        except InputError as error:
            if (ref_id := subject.referent.get("ref_id")) is None:
                raise
            raise InputError(f"ref_id {ref_id}: {error}") from error
        layout, later_type = encoded.layout, int(self.encoder.family.reads_both_ways)
        own = {part.name: [*part.positions] if part.labels else [] for part in layout.partitions}
        for picture in encoded.placed:
            own.get(picture.slot, []).extend(picture.cells + picture.loose)
        with progress(self.model, "Looking", len(self.tower.passes(encoded))):
            context = Context.of(self.model, encoded, self.tower.features(encoded), later_type)
            kept = subject if self.encoder.prompt.shows_whole else None
            place = subject.box, subject.picture.size, self._opening(encoded, own)
            seen = self._masked(
                VlmSeen(layout, np.empty(0), context, own, conditions, kept, *place)
            )
        if not self.is_checked:
            self._check_against_stock(encoded, later_type)
            self.is_checked = True
        return seen

    def hiding(self, seen: VlmSeen, names: Collection[str]) -> VlmSeen:
        if not (more := [name for name in names if name not in seen.conditions.hide]):
            return seen
        conditions = replace(seen.conditions, hide=(*seen.conditions.hide, *more))
        if seen.subject and more != ["location"]:
            return self.see(seen.subject, conditions)
        return self._masked(replace(seen, conditions=conditions))

    def logits_hiding(
        self, seen: VlmSeen, names: Collection[str], answer: list[int]
    ) -> Tensor | None:
        """Of one answer, in one pass with the prompt's rest: a short pass takes nearly as long as
        the weights take to read. None where the prompt must be seen again by itself.
        """
        if not (names and self.cached and self._resumes) or (
            seen.subject and {*names} != {"location"}
        ):
            return None
        whole = seen.context.extended(answer[:-1])
        visible = whole.visible.clone()
        visible[[position for name in names for position in seen.own[name]]] = False
        known, shown = unchanged_keys(self.model, whole, visible), replace(whole, visible=visible)
        return run_visible(self.model, shown, known, DynamicCache(), len(answer))

    def _masked(self, seen: VlmSeen) -> VlmSeen:
        visible = np.ones(seen.layout.length, dtype=bool)
        visible[[position for name in seen.conditions.hide for position in seen.own[name]]] = False
        return self.showing(seen, visible)

    def showing(self, seen: VlmSeen, visible: np.ndarray) -> VlmSeen:
        context = replace(seen.context, visible=torch.from_numpy(visible))
        if self.cached:
            known = self._resumes and unchanged_keys(self.model, seen.context, context.visible)
            context = with_keys(
                self.model, context, known or self.openings.keys(context, seen.opening)
            )
        return replace(seen, visible=visible, context=context)

    @property
    def _resumes(self) -> bool:
        """Only families that the tests cover are trusted to go on from a prompt's beginning."""
        return self.encoder.kind in TESTED and not self.encoder.family.reads_both_ways

    def _opening(self, encoded: Encoded, own: dict[str, list[int]]) -> int:
        if not self._resumes:
            return 0
        of_the_box = [*own.get("location", ())]
        for picture in encoded.placed:
            of_the_box += picture.cells + picture.loose if picture.slot != "image" else []
        return min([*of_the_box, len(encoded.ids) - 1])

    def neutral(self, seen: VlmSeen) -> VlmSeen:
        """All that follows the last partition gives way to a request that is about no object."""
        context, added = seen.context, self.encoder.processor.tokenizer.added_tokens_decoder
        last = max(max(part.positions) for part in seen.layout.partitions)
        ids, cut = context.ids.tolist(), last + 1
        while cut < len(ids) - 1 and ids[cut] in added and ids[cut] not in self.encoder.chat.ends:
            cut += 1  # the tokens that close a picture
        context = context.only(torch.arange(len(ids)) < cut).extended(self._request(), of_type=0)
        if self.encoder.family.reads_both_ways:
            context = with_keys(self.model, context)
        else:
            keys = [(k[:, :, :cut], v[:, :, :cut]) for k, v in seen.context.keys or ()]
            context = replace(context, keys=keys)
        layout = replace(seen.layout, length=len(context.ids))
        return replace(seen, layout=layout, visible=context.visible.numpy(), context=context)

    def _request(self) -> list[int]:
        """The neutral request's tokens, and those that close the turn."""
        if self.request is None:
            encoder, prompt = self.encoder, Prompt(("", NEUTRAL_REQUEST), ("target",))
            probe = Encoder(self.model, encoder.processor, prompt, encoder.options)
            ids = probe(Image.new("RGB", (64, 64)), (0, 0, 64, 64)).ids.tolist()
            text, spans = encoder.tokens.decode(ids)
            start = text.rindex(NEUTRAL_REQUEST)
            self.request = [
                token for token, span in zip(ids, spans, strict=True) if span[1] > start
            ]
        return self.request

    def _check_length(self, encoded: Encoded) -> None:
        count = len(encoded.ids)
        most = getattr(self.model.config.get_text_config(), "max_position_embeddings", count + 1)
        remedy = "--processor-option can give fewer: see docs/vlm.md."
        if count >= most:
            raise InputError(
                f"The prompt has {count:,} tokens, and the model holds {most:,}. {remedy}"
            )
        if count > MANY_TOKENS and self.model.device.type == "cpu" and not self.said_slow:
            self.said_slow = True
            logger.info(f"The prompt has {count:,} tokens, which takes a CPU a while. {remedy}")

    def _check_against_stock(self, encoded: Encoded, later_type: int) -> None:
        """A family that no test covers must once give what its own forward pass gives."""
        model, inputs = self.model, {k: v for k, v in encoded.inputs.items() if k != "labels"}
        exact = self.tower if self.tower.arithmetic.precision == "float32" else Tower(model, None)
        context = Context.of(model, encoded, exact.features(encoded), later_type)
        context = context.only(torch.arange(len(context.ids)) < inputs["input_ids"].shape[1])
        theirs = model(
            **{k: self.tower.moved(v) for k, v in inputs.items()}, logits_to_keep=1
        ).logits
        if self.cached:
            stack = Stack(model, [with_keys(model, context)])
            ours = stack.feed(stack.ids[:, :0])
        else:
            ours = forward(model, context.inputs(model.device), None, 1)
        ours, theirs = ours[0, -1].float(), theirs[0, -1].float()
        tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
        if (ours - theirs).norm() > tolerance * (theirs - theirs.mean()).norm():
            raise InputError(
                f"This {self.encoder.kind} model does something with its input that refexp cannot "
                "follow, so its figures would be wrong. Choose another model."
            )
