"""The costly part: a referent's pictures through the tower, and its prompt through the model."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from tqdm.auto import tqdm
from transformers import DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer

from modeling_reg.core.errors import InputError
from modeling_reg.speakers.abilities import Interpolation
from modeling_reg.speakers.base import Encoding, EncodingOptions
from modeling_reg.speakers.precision.arithmetic import Arithmetic
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.speakers.vlm.families import TESTED
from modeling_reg.speakers.vlm.inputs import PromptInputs, PromptProcessor
from modeling_reg.speakers.vlm.passes import (
    CachedBatch,
    PrefixCache,
    PromptState,
    forward,
    run_visible,
    unchanged_keys,
    with_keys,
)
from modeling_reg.speakers.vlm.prompts import Prompt
from modeling_reg.speakers.vlm.tower import Tower
from modeling_reg.speakers.vlm.tracing import decoder_of

logger = logging.getLogger(__name__)


NEUTRAL_REQUEST = "Describe the picture."
MANY_TOKENS = 600  # of pictures, on a CPU

PATIENCE = 4  # seconds

UNKNOWN = "?"  # stands for each token of text in a partition


@dataclass(eq=False)
class VlmEncoding(Encoding):
    state: PromptState
    prefix_length: int  # how many of the first tokens are the same for all items of the photograph
    blank: Callable[[], PromptInputs]  # the same prompt with grey pictures

    @property
    def nbytes(self) -> int:
        return self.state.nbytes


class Prefill:
    def __init__(
        self, model: Any, prompt_processor: PromptProcessor, arithmetic: Arithmetic, cached: bool
    ) -> None:
        """Unless `cached`, some layer has no keys and values, and each pass is a whole one."""
        self.model, self.prompt_processor, self.cached = model, prompt_processor, cached
        self.tower = Tower(model, prompt_processor.family.views_axis, arithmetic)
        self.prefix_cache = PrefixCache(model)
        self.is_checked = prompt_processor.kind in TESTED and not model.is_remote_code()
        self.request: list[int] | None = None
        self.warned_slow = False

    def encode(self, stimulus: Stimulus, options: EncodingOptions) -> VlmEncoding:
        box, question = stimulus.box if stimulus.has_box else None, stimulus.question or ""
        try:
            process = partial(self.prompt_processor.for_item(stimulus), box=box, question=question)
            pictures = stimulus.pictures
            processed = process([picture.image for picture in pictures], hide=options.hide)
            self._check_length(processed)
        except InputError as error:
            if (ref_id := stimulus.referent.get("ref_id")) is None:
                raise
            raise InputError(f"ref_id {ref_id}: {error}") from error
        layout, later_type = processed.layout, int(self.prompt_processor.family.reads_both_ways)
        maskable = {
            "location": [*layout["location"].positions] if "location" in layout.names else []
        }
        for picture in processed.placed:  # a whole picture has been blacked out instead
            maskable.setdefault(picture.slot, []).extend(picture.cells + picture.loose)
        visible = np.ones(layout.length, dtype=bool)
        visible[[position for name in options.hide for position in maskable.get(name, ())]] = False
        of_the_item = [
            n for name, positions in maskable.items() if name != "image" for n in positions
        ]
        prefix = min([*of_the_item, *layout.question, layout.length - 1]) if self._resumes else 0
        sizes = [picture.size for picture in pictures]

        def blank() -> PromptInputs:
            return process([Image.new("RGB", size) for size in sizes], blank=True)

        with progress(self.model, "Looking", len(self.tower.passes(processed))):
            state = PromptState.of(
                self.model, processed, self.tower.features(processed), later_type
            )
            encoding = self.showing(VlmEncoding(layout, visible, state, prefix, blank), visible)
        if not self.is_checked:
            self._check_against_stock(processed, later_type)
            self.is_checked = True
        return encoding

    def logits_showing(
        self, encoding: VlmEncoding, visible: np.ndarray, answer: list[int]
    ) -> Tensor | None:
        """Of one answer, in one pass with the prompt's rest: a short pass takes nearly as long as
        the weights take to read. None where the prompt must be run again by itself.
        """
        if not (self.cached and self._resumes):
            return None
        whole = encoding.state.extended(answer[:-1])
        shown = F.pad(torch.from_numpy(visible), (0, len(answer) - 1), value=True)
        known = unchanged_keys(self.model, whole, shown)
        return run_visible(
            self.model, replace(whole, visible=shown), known, DynamicCache(), len(answer)
        )

    def showing(self, encoding: VlmEncoding, visible: np.ndarray) -> VlmEncoding:
        state = replace(encoding.state, visible=torch.from_numpy(visible))
        if self.cached:
            known = self._resumes and unchanged_keys(self.model, encoding.state, state.visible)
            state = with_keys(
                self.model, state, known or self.prefix_cache.keys(state, encoding.prefix_length)
            )
        return replace(encoding, visible=visible, state=state)

    @property
    def _resumes(self) -> bool:
        """Only families that the tests cover are trusted to go on from a prompt's beginning."""
        return (
            self.prompt_processor.kind in TESTED
            and not self.prompt_processor.family.reads_both_ways
        )

    def neutral(self, encoding: VlmEncoding) -> VlmEncoding:
        """All that follows the last partition gives way to a request that is about no object."""
        state, added = (
            encoding.state,
            self.prompt_processor.processor.tokenizer.added_tokens_decoder,
        )
        last = max(max(part.positions) for part in encoding.layout.undivided.partitions)
        ids, cut = state.ids.tolist(), last + 1
        while (
            cut < len(ids) - 1
            and ids[cut] in added
            and cut not in encoding.layout.undivided.question
            and ids[cut] not in self.prompt_processor.chat.ends
        ):
            cut += 1  # the tokens that close a picture
        state = state.only(torch.arange(len(ids)) < cut).extended(self._request(), of_type=0)
        if self.prompt_processor.family.reads_both_ways:
            state = with_keys(self.model, state)
        elif encoding.state.keys:
            keys = [(k[:, :, :cut], v[:, :, :cut]) for k, v in encoding.state.keys]
            state = replace(state, keys=keys)
        layout = replace(encoding.layout.undivided, length=len(state.ids))
        return replace(encoding, layout=layout, visible=state.visible.numpy(), state=state)

    def _request(self) -> list[int]:
        """The neutral request's tokens, and those that close the turn."""
        if self.request is None:
            prompt_processor, prompt = (
                self.prompt_processor,
                Prompt(("", NEUTRAL_REQUEST), ("target",)),
            )
            probe = PromptProcessor(
                self.model, prompt_processor.processor, prompt, prompt_processor.options
            )
            ids = probe(Image.new("RGB", (64, 64)), (0, 0, 64, 64)).ids.tolist()
            text, spans = prompt_processor.tokens.decode(ids)
            start = text.rindex(NEUTRAL_REQUEST)
            self.request = [
                token for token, span in zip(ids, spans, strict=True) if span[1] > start
            ]
        return self.request

    def _check_length(self, processed: PromptInputs) -> None:
        count = len(processed.ids)
        most = getattr(self.model.config.get_text_config(), "max_position_embeddings", count + 1)
        remedy = "--processor-option can give fewer: see docs/how-to/vlm.md."
        if count >= most:
            raise InputError(
                f"The prompt has {count:,} tokens, and the model holds {most:,}. {remedy}"
            )
        if count > MANY_TOKENS and self.model.device.type == "cpu" and not self.warned_slow:
            self.warned_slow = True
            logger.info(f"The prompt has {count:,} tokens, which takes a CPU a while. {remedy}")

    def _check_against_stock(self, processed: PromptInputs, later_type: int) -> None:
        """A family that no test covers must once give what its own forward pass gives."""
        model, inputs = self.model, {k: v for k, v in processed.inputs.items() if k != "labels"}
        exact = self.tower if self.tower.arithmetic.precision == "float32" else Tower(model, None)
        state = PromptState.of(model, processed, exact.features(processed), later_type)
        state = state.only(torch.arange(len(state.ids)) < inputs["input_ids"].shape[1])
        theirs = model(
            **{k: self.tower.moved(v) for k, v in inputs.items()}, logits_to_keep=1
        ).logits
        if self.cached:
            stack = CachedBatch(model, [with_keys(model, state)])
            ours = stack.feed(stack.ids[:, :0])
        else:
            ours = forward(model, state.inputs(model.device), None, 1)
        ours, theirs = ours[0, -1].float(), theirs[0, -1].float()
        tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
        if (ours - theirs).norm() > tolerance * (theirs - theirs.mean()).norm():
            raise InputError(
                f"This {self.prompt_processor.kind} model does something with its input that "
                "refexp cannot follow, so its figures would be wrong. Choose another model."
            )


@contextmanager
def progress(model: Any, label: str, tower_passes: int) -> Iterator[None]:
    layers = [
        module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)
    ]
    depth = model.config.get_text_config().num_hidden_layers
    total = (len(layers) - depth) * tower_passes + depth
    bar = tqdm(desc=label, total=total, unit=" layers", delay=PATIENCE, leave=False, disable=None)

    def count(*_: Any) -> None:
        bar.update()

    with bar, ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(count))
        yield


def interpolation(prefill: Prefill, encoding: VlmEncoding, ids: list[int]) -> Interpolation:
    """The baseline has grey pictures, and a question mark for each token of text that is in a
    partition.
    """
    model, prompt_processor, device = prefill.model, prefill.prompt_processor, prefill.model.device
    whole = encoding.state.extended(ids[:-1])
    # Gemma's E-models look a token up again, for an input to each layer.
    tables = (
        model.get_input_embeddings(),
        getattr(decoder_of(model), "embed_tokens_per_layer", None),
    )
    grey = prefill.tower.features(encoding.blank()).rows
    mark = prompt_processor.processor.tokenizer.encode(UNKNOWN, add_special_tokens=False)[-1]
    unknown = {
        table: table(torch.tensor([mark], device=device)).detach() for table in tables if table
    }
    later = (0, len(ids) - 1)
    in_partition = F.pad(torch.from_numpy(encoding.layout.members().any(0)), later).to(device)
    kept = whole.visible | prefill.cached  # a recurrent layer heeds no mask
    grey, whole = grey[kept[whole.is_image]], whole.only(kept)
    is_image = whole.is_image.to(device)

    def log_probs(amounts: Tensor) -> Tensor:  # [positions] -> [tokens]
        amounts = F.pad(amounts.to(device), later).where(in_partition, 1)[kept][:, None]

        def between(start: Tensor, end: Tensor, parts: Tensor) -> Tensor:
            return (start + parts.to(end.device) * (end - start)).to(end.dtype)

        def text(table: Any, _: Any, tokens: Tensor) -> Tensor:
            # Some models also embed the image token alone, to find its places.
            is_prompt = tokens.shape[:-1] == (1, len(amounts))
            return (
                between(unknown[table], tokens, amounts.where(~is_image[:, None], 1))
                if is_prompt
                else tokens
            )

        rows = between(grey, whole.features.rows, amounts[is_image])
        state = replace(whole, features=replace(whole.features, rows=rows))
        with ExitStack() as stack:
            for table in unknown:
                stack.enter_context(table.register_forward_hook(text))
            logits = forward(model, state.inputs(device), None, len(ids))[0]
        return -F.cross_entropy(
            logits.float(), torch.tensor(ids).to(logits.device), reduction="none"
        )

    return lambda amounts: torch.stack([log_probs(row) for row in amounts])
