"""`RegForConditionalGeneration` as a speaker, with every ability but those of a prompt."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessorList

from modeling_reg.checkpoints.fingerprint import checkpoint_fingerprint, model_fingerprint
from modeling_reg.checkpoints.provenance import TRAINING_IMAGES, read_training_images
from modeling_reg.checkpoints.saving import checkpoint_files, refuse_namesakes, save_checkpoint
from modeling_reg.core.hub import access
from modeling_reg.core.packing import Packing
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.extra_partitions import partition_values
from modeling_reg.model.layers import AttentionTrace
from modeling_reg.model.modeling_reg import (
    IGNORED,
    LISTENER_MARGIN,
    RegForConditionalGeneration,
    pooled_partitions,
)
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.abilities import (
    AdditiveBlocks,
    AttentionWeights,
    BeamSearch,
    EncoderTraces,
    InputGradients,
    Interpolation,
    JointListener,
    OriginalProtocol,
    Pretrained,
    ReadsAnnotations,
    Stepwise,
    TokenMasking,
    ViewCaching,
)
from modeling_reg.speakers.base import (
    HIDE,
    REPAINT,
    EncodingOptions,
    LogitsHook,
    Speaker,
    SpeakerInfo,
    check_finite,
    with_finite_check,
)
from modeling_reg.speakers.precision.arithmetic import precision_of, reported_precision
from modeling_reg.speakers.reg.baseline import Blank, blank_input, interpolation
from modeling_reg.speakers.reg.decoding import (
    RegDecodingState,
    decode,
    mean_over_slots,
    passes,
    run_generate,
    tokenized_from_ids,
    tokenized_from_text,
)
from modeling_reg.speakers.reg.encoding import (
    VIEW_INPUTS,
    RegEncoding,
    block_trace,
    box_layout,
    distinct,
    encoder_outputs,
    hide_tokens,
    is_unsure,
    model_inputs,
    run_encoder,
    style_ids,
    trace_encoder,
)
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.speakers.traces import EncoderReader, Observer, Trace
from modeling_reg.speakers.view_cache import ViewCache
from modeling_reg.text.tokenized import TokenizedText

logger = logging.getLogger(__name__)


CPU_REFERENTS_PER_PASS = 2  # larger batches fall out of the processor's cache and run slower
CPU_REFERENTS_IF_ROUNDED = 4
MASKS_PER_PASS = 32  # each has its own states


class RegSpeaker(
    Speaker, BeamSearch, Stepwise, JointListener, AttentionWeights, AdditiveBlocks, EncoderTraces,
    OriginalProtocol, TokenMasking, InputGradients, ReadsAnnotations, ViewCaching,
    Pretrained,
):  # fmt: skip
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
        if model.training:  # a borrowed model is not, and its layers may act on `eval()`
            model.eval()
        self.model, self.processor, self.name = model, processor, name or model.name_or_path
        self.unsupported = () if model.config.listener_size else (JointListener,)
        self._blank: Blank | None = None
        self._shared: ViewCache | None = None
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
            views=tuple(self.model.encoder.views),
            extra_partitions=tuple(config.extra_partitions),
            styles=tuple(self.processor.styles),
            # An open vocabulary reads a view's embedding from any of its cells that is visible.
            absence=REPAINT if config.kinds else HIDE,
            layerwise=config.layerwise_connections,
            nouns_from_attention=bool(config.kinds) and not config.free_nouns,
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
        unrounded = checkpoint_fingerprint(self.model_fingerprint, self.model, self.processor)
        return self.arithmetic.marked(unrounded)

    def inputs(self, stimuli: Sequence[Stimulus], options: EncodingOptions) -> dict[str, Tensor]:
        return model_inputs(self.processor, stimuli, options)

    @torch.no_grad()
    def encode(self, stimuli: Sequence[Stimulus], options: EncodingOptions) -> list[RegEncoding]:
        inputs, device = self.inputs(stimuli, options), self.model.device
        style_id = self.processor.style_id(options.style) if options.style else 0
        on_cpu = CPU_REFERENTS_PER_PASS if self.precision == "float32" else CPU_REFERENTS_IF_ROUNDED
        step, encodings = on_cpu if device.type == "cpu" else len(stimuli), {}
        by_length = inputs["visible"].sum(1).argsort(stable=True)  # so that passes pad little
        for rows in by_length.split(step):
            part = {name: values[rows] for name, values in inputs.items()}
            if self.model.encoder.views and "features" not in part:
                part["features"] = self._features(part)
            part = {name: values.to(device) for name, values in part.items()}
            shown = part.pop("visible").bool()
            with self.arithmetic.layers():
                embeds = self.model.encoder.embed(**part)
                encoded = run_encoder(self.model, embeds, shown, options, part.get("features"))
            for row, tensors in zip(rows.tolist(), encoded, strict=True):
                layout, visible = (
                    box_layout(self.model.config, stimuli[row]),
                    inputs["visible"][row],
                )
                encodings[row] = RegEncoding(
                    layout, visible.numpy(), style_id, options, self.arithmetic, **tensors
                )
                encodings[row].unsure_of_kind = is_unsure(self.model, encodings[row])
        return [encodings[row] for row in range(len(stimuli))]

    def _features(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """[batch, views, cells, channels], from inputs that are still on the CPU."""
        encoder, device, dtype = self.model.encoder, self.model.device, self.model.dtype

        def extract(view: str, pixels: Tensor) -> Tensor:
            with self.arithmetic.backbone(device):
                return encoder.extract_view(view, pixels.to(device)).to(dtype)

        if cache := self._shared:
            views = [
                cache.features(view, inputs[VIEW_INPUTS[view]], partial(extract, view))
                for view in encoder.views
            ]
            return torch.stack(views, dim=1)
        with self.arithmetic.backbone(device):
            pixels = [inputs[name].to(device) for name in VIEW_INPUTS.values()]
            return encoder.extract(*pixels).to(dtype)

    def crop_cache(self, backbone: Any) -> ViewCache | None:
        encoder = self.model.encoder
        if "target" not in encoder.views or not _are_alike(encoder.backbone, backbone):
            return None
        self._shared = self._shared or ViewCache()
        return self._shared

    @contextmanager
    def caching_views(self) -> Iterator[None]:
        outer = self._shared
        self._shared = outer or ViewCache()
        try:
            yield
        finally:
            self._shared = outer

    def clear_caches(self) -> None:
        self._blank = None
        self.arithmetic.drop_edited()

    @torch.no_grad()
    def hide_tokens(self, encoding: RegEncoding, hidden: np.ndarray) -> RegEncoding:
        return hide_tokens(self.model, encoding, hidden)

    def from_baseline(self, encoding: RegEncoding, sentence: TokenizedText) -> Interpolation:
        self._blank = self._blank or blank_input(self.model)
        log_probs = interpolation(self.model, self._blank, encoding, sentence.ids)
        return lambda amounts: check_finite(self, log_probs(amounts))

    def generate(
        self,
        encodings: Sequence[RegEncoding],
        max_new_tokens: int,
        logits_hook: LogitsHook | None = None,
    ) -> list[TokenizedText]:
        return [best for (best,) in self.beam_search(encodings, max_new_tokens, logits_hook)]

    def beam_search(
        self,
        encodings: Sequence[RegEncoding],
        max_new_tokens: int,
        logits_hook: LogitsHook | None = None,
        **options: Any,
    ) -> list[list[TokenizedText]]:
        step = with_finite_check(self, logits_hook)
        options["logits_processor"] = LogitsProcessorList(
            [lambda ids, logits: step(ids[:, 1:], logits)]
        )
        encoded, styles = encoder_outputs(self.model, encodings), style_ids(encodings)
        options = {"num_beams": 1, "do_sample": False} | options
        flat = run_generate(self.model, encoded, max_new_tokens, styles, **options)
        # With more beams than there are sentences, beam search fills up with tokens it may not use.
        barred, each = (
            set(self.model.generation_config.suppress_tokens or ()),
            len(flat) // len(encodings),
        )
        return [
            [
                tokenized_from_ids(ids, self.processor.tokenizer)
                for rank, ids in enumerate(flat[start : start + each])
                if not rank or barred.isdisjoint(ids)
            ]
            for start in range(0, len(flat), each)
        ]

    def tokenize(self, text: str, truncate: bool = False) -> TokenizedText:
        return tokenized_from_text(text, self.processor, self.info.max_tokens if truncate else None)

    @torch.no_grad()
    def log_probs(
        self, encodings: Sequence[RegEncoding], sentences: Sequence[TokenizedText]
    ) -> Tensor:
        return self._scored(sentences, *self._forced(encodings, sentences))

    @torch.no_grad()
    def log_probs_hiding(
        self,
        encodings: Sequence[RegEncoding],
        sentences: Sequence[TokenizedText],
        hidden: Sequence[np.ndarray],
    ) -> Tensor:
        shown = [encoding.visible & ~mask for encoding, mask in zip(encodings, hidden, strict=True)]
        by_mask: dict[Hashable, list[int]] = {}
        for row, encoding in enumerate(encodings):
            by_mask.setdefault((encoding, shown[row].tobytes()), []).append(row)
        runs = sorted(
            by_mask.values(), key=lambda rows: shown[rows[0]].sum()
        )  # so as to pad little
        labels, styles = self._labels(sentences), style_ids(encodings)
        log_probs = torch.zeros(labels.shape, device=labels.device)
        for start in range(0, len(runs), MASKS_PER_PASS):
            part = runs[start : start + MASKS_PER_PASS]
            visible = torch.from_numpy(np.stack([shown[rows[0]] for rows in part])).to(
                labels.device
            )
            encoded = encoder_outputs(self.model, [encodings[rows[0]] for rows in part], visible)
            chosen = [row for rows in part for row in rows]
            places = labels.new_tensor([place for place, rows in enumerate(part) for _ in rows])
            log_probs[chosen] = self._scored(
                [sentences[row] for row in chosen], encoded, labels[chosen], places, styles[chosen]
            )
        return log_probs

    def _scored(
        self,
        sentences: Sequence[TokenizedText],
        encoded: RegEncoderOutput,
        labels: Tensor,
        rows: Tensor,
        styles: Tensor,
    ) -> Tensor:
        model = self.model
        log_probs = torch.zeros(labels.shape, device=model.device)
        for lines in passes(rows.tolist(), [len(sentence.ids) for sentence in sentences]):
            chosen = [number for line in lines for number in line]
            line_of = rows.new_tensor([n for n, line in enumerate(lines) for _ in line])
            of_lines = encoded.select(rows[[line[0] for line in lines]])
            states = decode(model, of_lines, labels[chosen], line_of, styles[chosen])
            log_probs[chosen] = model.token_log_probs(states, labels[chosen])
        return check_finite(self, log_probs)

    def trace_weights(
        self,
        encodings: Sequence[RegEncoding],
        sentences: Sequence[TokenizedText],
        observer: Observer,
    ) -> Tensor:
        def show(trace: AttentionTrace) -> None:
            observer(Trace(trace.block.kind, trace.block.layer, trace.weights))

        return self._traced(encodings, sentences, show)

    def trace_values(
        self,
        encodings: Sequence[RegEncoding],
        sentences: Sequence[TokenizedText],
        observer: Observer,
    ) -> Tensor:
        return self._traced(
            encodings, sentences, lambda trace: observer(block_trace(self.model, trace))
        )

    @torch.no_grad()
    def _traced(
        self,
        encodings: Sequence[RegEncoding],
        sentences: Sequence[TokenizedText],
        observer: Callable[[AttentionTrace], None],
    ) -> Tensor:
        model, (encoded, labels, rows, styles) = self.model, self._forced(encodings, sentences)
        ids = model.prepare_decoder_input_ids_from_labels(labels)
        states = model.decoder(
            ids, encoded, referent_index=rows, style_ids=styles, observer=observer
        )[-1]
        return check_finite(self, model.token_log_probs(states, labels))

    @torch.no_grad()
    def trace_slots(
        self,
        encodings: Sequence[RegEncoding],
        sentences: Sequence[TokenizedText],
        observer: Observer,
    ) -> None:
        for layer, weights in enumerate(
            mean_over_slots(self.model, *self._forced(encodings, sentences))
        ):
            observer(Trace("slots", layer, weights))

    def _forced(
        self, encodings: Sequence[RegEncoding], sentences: Sequence[TokenizedText]
    ) -> tuple[RegEncoderOutput, Tensor, Tensor, Tensor]:
        """For teacher forcing: each box's states, the labels, and each sentence's box and style."""
        boxes, rows = distinct(encodings)
        states = encoder_outputs(self.model, boxes)
        return states, self._labels(sentences), rows, style_ids(encodings)

    def _labels(self, sentences: Sequence[TokenizedText]) -> Tensor:
        ids = [torch.tensor(sentence.ids) for sentence in sentences]
        return pad_sequence(ids, batch_first=True, padding_value=IGNORED).to(self.model.device)

    @torch.no_grad()
    def listen(
        self, encodings: Sequence[RegEncoding], sentences: Sequence[TokenizedText]
    ) -> Tensor:
        model = self.model
        sentence_vectors = model.listener.sentences(self._labels(sentences))
        object_vectors = model.listener.objects(
            pooled_partitions(model.config, encoder_outputs(model, encodings))
        )
        return (
            check_finite(self, sentence_vectors @ object_vectors.T / LISTENER_MARGIN).cpu().double()
        )

    def start_decoding(self, encodings: Sequence[RegEncoding]) -> RegDecodingState:
        return RegDecodingState(self.model, encodings)

    def trace_encoder(
        self, encodings: Sequence[RegEncoding], reader: EncoderReader
    ) -> Iterator[tuple[Packing, list[Tensor]]]:
        return trace_encoder(self.model, encodings, reader)

    def annotations(self, stimulus: Stimulus) -> Hashable:
        extras = self.model.config.extra_partitions.items()
        values = (
            partition_values(name, size, stimulus.referent).tobytes() for name, size in extras
        )
        place = stimulus.box, *stimulus.picture.size, stimulus.referent
        return *values, *self.processor.image_processor.neighbours(*place)

    def trained_images(self) -> set[str]:
        with self._access.applied():
            images = read_training_images(self._source) if self._source else set()
        if not images and self.model.config.smallest_box_share:  # which training sets
            logger.warning(
                f"{self.name} has no {TRAINING_IMAGES}, or an empty one, so images that "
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
    shape, other_shape = ((type(b), b.grid_size, b.colour_bins, b.channels) for b in backbones)
    ours, theirs = (list(backbone.state_dict().values()) for backbone in backbones)
    return (shape, len(ours)) == (other_shape, len(theirs)) and all(
        (a.device, a.dtype) == (b.device, b.dtype) and a.equal(b)
        for a, b in zip(ours, theirs, strict=True)
    )
