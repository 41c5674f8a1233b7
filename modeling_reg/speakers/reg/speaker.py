"""`RegForConditionalGeneration` behind the seam."""

import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessorList

from dataset_scripts.hub_access import access
from modeling_reg.checkpoints.fingerprint import checkpoint_fingerprint, model_fingerprint
from modeling_reg.checkpoints.provenance import TRAINING_IMAGES, read_training_images
from modeling_reg.checkpoints.saving import checkpoint_files, refuse_namesakes, save_checkpoint
from modeling_reg.model.extra_partitions import partition_values
from modeling_reg.model.matching import LISTENER_MARGIN, pooled_partitions
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration
from modeling_reg.model.packing import Packing
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.precision.arithmetic import precision_of, reported_precision
from modeling_reg.speakers.info import Ability, SpeakerInfo
from modeling_reg.speakers.kept_views import KeptViews
from modeling_reg.speakers.reg import seeing
from modeling_reg.speakers.reg.baseline import Blank, blank_input, blend
from modeling_reg.speakers.reg.generation import RegSteps, run_generate
from modeling_reg.speakers.reg.noise import VIEW_INPUTS, as_picture
from modeling_reg.speakers.reg.seeing import RegSeen
from modeling_reg.speakers.reg.teacher_forcing import decode, mean_over_slots, passes
from modeling_reg.speakers.reg.wording import generated_wording, given_wording
from modeling_reg.speakers.seam import Blend, Conditions, EncoderReader, Speaker, Steer
from modeling_reg.speakers.subjects import Subject
from modeling_reg.speakers.traces import Observer, Trace
from modeling_reg.speakers.wording import Wording

logger = logging.getLogger(__name__)

CPU_REFERENTS_PER_PASS = 2  # larger batches fall out of the processor's cache and run slower
CPU_REFERENTS_IF_ROUNDED = 4


class RegSpeaker(Speaker):
    def __init__(
        self,
        model: RegForConditionalGeneration,
        processor: RegProcessor,
        name: str | None = None,
        precision: str = "float32",
        source: str | None = None,
    ) -> None:
        """`source` is the folder or the Hub id with its revision."""
        self._source, self._access = source or model.name_or_path, access()
        self.model, self.processor, self.name = model.eval(), processor, name or model.name_or_path
        self._blank: Blank | None = None
        self._shared: KeptViews | None = None
        self.compute_precision, self.arithmetic = precision_of(model, precision)
        self.precision = reported_precision(model, self.compute_precision)
        if model.device.type == "cuda":  # else convolutions keep only ten bits of each number
            torch.backends.cudnn.allow_tf32 = False

    @property
    def info(self) -> SpeakerInfo:
        config, generation = self.model.config, self.model.generation_config
        return SpeakerInfo(
            partitions=tuple(config.partitions),
            depth={"encoder": config.encoder_layers, "decoder": config.decoder_layers},
            max_tokens=config.max_position_embeddings,
            has=set(Ability) - {Ability.NEUTRAL},
            views=tuple(self.model.encoder.views),
            extra_partitions=tuple(config.extra_partitions),
            styles=tuple(self.processor.styles),
            layerwise=config.layerwise_connections,
            nouns_from_attention=bool(config.kinds),
            temperature=1 if generation.temperature is None else generation.temperature,
            top_p=1 if generation.top_p is None else generation.top_p,
            training_protocol=config.training_protocol,
            partition_dropout=config.partition_dropout,
            smallest_box_share=config.smallest_box_share,
        )

    @cached_property
    def model_fingerprint(self) -> str:
        return model_fingerprint(self.model)

    @cached_property
    def fingerprint(self) -> str:
        own = checkpoint_fingerprint(self.model_fingerprint, self.model, self.processor)
        return self.arithmetic.marked(own)

    def inputs(self, subjects: Sequence[Subject], conditions: Conditions) -> dict[str, Tensor]:
        return seeing.model_inputs(self.processor, subjects, conditions)

    @torch.no_grad()
    def see(self, subjects: Sequence[Subject], conditions: Conditions) -> list[RegSeen]:
        inputs, device = self.inputs(subjects, conditions), self.model.device
        style_id = self.processor.style_id(conditions.style) if conditions.style else 0
        on_cpu = CPU_REFERENTS_PER_PASS if self.precision == "float32" else CPU_REFERENTS_IF_ROUNDED
        step, seen = on_cpu if device.type == "cpu" else len(subjects), {}
        how = style_id, conditions.original, self.arithmetic
        by_length = inputs["visible"].sum(1).argsort(stable=True)  # so that passes pad little
        for rows in by_length.split(step):
            part = {name: values[rows] for name, values in inputs.items()}
            if self.model.encoder.views and "features" not in part:
                part["features"] = self._features(part)
            part = {name: values.to(device) for name, values in part.items()}
            with self.arithmetic.layers():
                found = seeing.encode(self.model, part, conditions)
            for place, row in enumerate(rows.tolist()):
                # Copies, since a view would keep its whole batch in memory.
                own: Any = {name: values[place].clone() for name, values in found.items()}
                layout = seeing.own_layout(self.model.config, subjects[row])
                seen[row] = RegSeen(layout, inputs["visible"][row].numpy(), *how, **own)
                seen[row].unsure_of_kind = seeing.is_unsure(self.model, seen[row])
        return [seen[row] for row in range(len(subjects))]

    def _features(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """[batch, views, cells, channels], from inputs that are still on the CPU."""
        encoder, device, dtype = self.model.encoder, self.model.device, self.model.dtype

        def extract(view: str, pixels: Tensor) -> Tensor:
            with self.arithmetic.backbone(device):
                return encoder.extract_view(view, pixels.to(device)).to(dtype)

        if kept := self._shared:
            views = [(view, inputs[VIEW_INPUTS[view]]) for view in encoder.views]
            return torch.stack([kept.features(*own, partial(extract, own[0])) for own in views], 1)
        with self.arithmetic.backbone(device):
            pixels = [inputs[name].to(device) for name in VIEW_INPUTS.values()]
            return encoder.extract(*pixels).to(dtype)

    def kept_crops(self, backbone: Any) -> KeptViews | None:
        encoder = self.model.encoder
        if "target" not in encoder.views or not _are_alike(encoder.backbone, backbone):
            return None
        self._shared = self._shared or KeptViews()
        return self._shared

    @contextmanager
    def sharing(self) -> Iterator[None]:
        outer = self._shared
        self._shared = outer or KeptViews()
        try:
            yield
        finally:
            self._shared = outer

    def forget(self) -> None:
        self._blank = None

    @torch.no_grad()
    def without(self, seen: RegSeen, hidden: np.ndarray) -> RegSeen:
        return seeing.without(self.model, seen, hidden)

    def from_baseline(self, seen: RegSeen, wording: Wording) -> Blend:
        self._blank = self._blank or blank_input(self.model)
        log_probs = blend(self.model, self._blank, seen, wording.ids)
        return lambda amounts: self.finite(log_probs(amounts))

    def generate(
        self,
        seen: Sequence[RegSeen],
        max_new_tokens: int,
        steer: Steer | None = None,
        **options: Any,
    ) -> list[list[Wording]]:
        step = self.checking(steer)
        options["logits_processor"] = LogitsProcessorList([lambda ids, own: step(ids[:, 1:], own)])
        encoded, styles = seeing.encoded(self.model, seen), seeing.style_ids(seen)
        options = {"num_beams": 1, "do_sample": False} | options
        flat = run_generate(self.model, encoded, max_new_tokens, styles, **options)
        # With more beams than there are sentences, beam search fills up with tokens it may not use.
        barred, each = (
            set(self.model.generation_config.suppress_tokens or ()),
            len(flat) // len(seen),
        )
        return [
            [
                generated_wording(ids, self.processor.tokenizer)
                for rank, ids in enumerate(flat[start : start + each])
                if not rank or barred.isdisjoint(ids)
            ]
            for start in range(0, len(flat), each)
        ]

    def wording(self, text: str, shorten: bool = False) -> Wording:
        return given_wording(text, self.processor, self.info.max_tokens if shorten else None)

    @torch.no_grad()
    def read(
        self,
        seen: Sequence[RegSeen],
        wordings: Sequence[Wording],
        hide: Sequence[str] = (),
        observer: Observer | None = None,
    ) -> Tensor:
        model, (boxes, rows), styles = self.model, seeing.distinct(seen), seeing.style_ids(seen)
        encoded, ids = seeing.encoded(model, boxes, hide), [torch.tensor(w.ids) for w in wordings]
        labels = pad_sequence(ids, batch_first=True, padding_value=IGNORED).to(model.device)
        if observer is None:
            log_probs = torch.zeros(labels.shape, device=model.device)
            for lines in passes(rows.tolist(), [len(own) for own in ids]):
                own = [sentence for line in lines for sentence in line]
                line_of = rows.new_tensor([n for n, line in enumerate(lines) for _ in line])
                read = encoded.select(rows[[line[0] for line in lines]])
                states = decode(model, read, labels[own], line_of, styles[own])
                log_probs[own] = model.token_log_probs(states, labels[own])
            return self.finite(log_probs)
        states = model.decoder(
            model.prepare_decoder_input_ids_from_labels(labels),
            encoded,
            referent_index=rows,
            style_ids=styles,
            observer=lambda trace: observer(seeing.block_trace(model, trace)),
        )[-1]
        if seen[0].original:
            for layer, weights in enumerate(mean_over_slots(model, encoded, labels, rows, styles)):
                observer(Trace("slots", layer, weights))
        return self.finite(model.token_log_probs(states, labels))

    @torch.no_grad()
    def listen(self, seen: Sequence[RegSeen], wordings: Sequence[Wording]) -> Tensor | None:
        model, ids = self.model, [torch.tensor(w.ids) for w in wordings]
        if not model.config.listener_size:
            return None
        said = model.listener.sentences(pad_sequence(ids, True, IGNORED).to(model.device))
        shown = model.listener.objects(pooled_partitions(model.config, seeing.encoded(model, seen)))
        return self.finite(said @ shown.T / LISTENER_MARGIN).cpu().double()

    def steps(self, seen: Sequence[RegSeen]) -> RegSteps:
        return RegSteps(self.model, seen)

    def read_encoder(
        self, seen: Sequence[RegSeen], reader: EncoderReader
    ) -> Iterator[tuple[Packing, list[Tensor]]]:
        return seeing.read_encoder(self.model, seen, reader)

    def noisy_views(self, subject: Subject, conditions: Conditions) -> dict[str, Image.Image]:
        if not conditions.noise:
            return {}
        inputs = self.inputs([subject], conditions)
        return {view: as_picture(inputs[VIEW_INPUTS[view]][0]) for view, _ in conditions.noise}

    def annotations(self, subject: Subject) -> Hashable:
        extras = self.model.config.extra_partitions.items()
        values = (partition_values(name, size, subject.referent).tobytes() for name, size in extras)
        place = subject.box, *subject.picture.size, subject.referent
        return *values, *self.processor.image_processor.neighbours(*place)

    def trained_images(self) -> set[str]:
        with self._access.applied():
            images = read_training_images(self._source) if self._source else set()
        if not images and self.model.config.smallest_box_share:  # which training sets
            logger.warning(
                f"Warning: {self.name} has no {TRAINING_IMAGES}, or an empty one, so images that "
                "it was trained on are not flagged."
            )
        return images

    def save(self, folder: Path) -> None:
        refuse_namesakes(folder)
        card, known = Path(self.model.name_or_path, "README.md"), bool(self.model.name_or_path)
        if (folder / card.name).is_file() and not any(checkpoint_files(folder)):
            card, known = folder / card.name, True  # the user's own, which stays
        text = card.read_text(encoding="utf-8") if known and card.is_file() else ""
        save_checkpoint(folder, self.model, self.processor, text, self.trained_images())


def _are_alike(*backbones: Any) -> bool:
    one, other = ((type(b), b.grid_size, b.colour_bins, b.channels) for b in backbones)
    ours, theirs = (list(backbone.state_dict().values()) for backbone in backbones)
    return (one, len(ours)) == (other, len(theirs)) and all(
        (a.device, a.dtype) == (b.device, b.dtype) and a.equal(b)
        for a, b in zip(ours, theirs, strict=True)
    )
