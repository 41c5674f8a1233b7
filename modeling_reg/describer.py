"""Referents in; expressions and their readouts out. The pipeline and every command use this."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dataset_scripts.records import Referent
from modeling_reg.attribution.batch import Batch, Encoding
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.noise import VIEW_INPUTS, as_picture
from modeling_reg.attribution.result import Description, Word
from modeling_reg.attribution.wording import Wording, generated_wording, given_wording
from modeling_reg.checkpoints.devices import pick_device
from modeling_reg.checkpoints.finding import BUNDLED, locate
from modeling_reg.checkpoints.fingerprint import model_fingerprint
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.checkpoints.provenance import TRAINING_IMAGES, read_training_images
from modeling_reg.decoding.candidates import Candidates
from modeling_reg.decoding.encoding import BoxEncoder, Conditions
from modeling_reg.decoding.search import search, search_among
from modeling_reg.decoding.settings import Decoding
from modeling_reg.decoding.subjects import Subject, open_subjects
from modeling_reg.model.errors import InputError
from modeling_reg.model.geometry import location_values
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    methods: tuple[str, ...] = ("attention",)
    style: str | None = None
    protocol: str = "default"
    max_new_tokens: int = 20
    decoding: Decoding = field(default_factory=Decoding)
    layers: tuple[int, ...] | None = None
    hide: tuple[str, ...] = ()
    noise: tuple[tuple[str, float], ...] = ()  # a view, and the share of its pixels to replace
    head_maps: bool = False
    seed: int = 0

    @property
    def conditions(self) -> Conditions:
        attention = "attention" in self.methods
        all_queries = attention and self.protocol == "original"
        return Conditions(self.hide, self.noise, self.seed, attention, all_queries)

    def caption(self) -> str:
        """All that was done to the input or the readout, for a figure that may travel alone."""
        parts = [f"{name} hidden" for name in self.hide]
        parts += [f"noise on {level:.0%} of the {view}'s pixels" for view, level in self.noise]
        parts += [f"layers {','.join(map(str, self.layers))} only"] if self.layers else []
        return "; ".join(parts)


class Describer:
    def __init__(
        self, model: RegForConditionalGeneration, processor: RegProcessor, name: str | None = None
    ) -> None:
        self.model, self.processor, self.config = model.eval(), processor, model.config
        self.layout = model.config.layout
        self.name = name or model.name_or_path
        self.encoder = BoxEncoder(self.model, processor)
        self._said_no_distractors = False

    @classmethod
    def load(cls, name_or_path: str | Path | None = None, device: str | None = None) -> "Describer":
        place = pick_device(device)
        model, processor = load_checkpoint(locate(name_or_path))
        return cls(model.to(place), processor, str(name_or_path or BUNDLED))

    @cached_property
    def fingerprint(self) -> str:
        return model_fingerprint(self.model)

    def trained_images(self) -> set[str]:
        place = self.model.name_or_path
        images = read_training_images(place) if place else set()
        if not images and self.config.smallest_box_share:  # which training sets
            logger.warning(
                f"Warning: {self.name} has no {TRAINING_IMAGES}, so images that it was trained on "
                "are not flagged."
            )
        return images

    def style_for(self, style: str | None, dataset: str | None = None) -> str | None:
        """The style asked for, else the dataset's name if the model has it, else its first."""
        styles = self.processor.styles
        if style is not None:
            return styles[self.processor.style_id(style)]
        return dataset if dataset in styles else next(iter(styles), None)

    def check(self, settings: Settings) -> None:
        for method in settings.methods:
            if method not in METHODS:
                raise InputError(f"Unknown method '{method}'. Choose from: {', '.join(METHODS)}.")
        if settings.protocol not in ("default", "original"):
            raise InputError(f"Unknown protocol '{settings.protocol}'. Use default or original.")
        slots = self.config.max_position_embeddings
        if not 1 <= settings.max_new_tokens <= slots:
            raise InputError(f"--max-new-tokens must lie between 1 and {slots} for this model.")
        depth = max(self.config.encoder_layers, self.config.decoder_layers)
        if any(layer not in range(depth) for layer in settings.layers or ()):
            raise InputError(f"The model's layers are 0 to {depth - 1}. Change --layers.")
        for view, level in settings.noise:
            if view not in self.model.encoder.views or not 0 <= level <= 1:
                views = " or ".join(self.model.encoder.views)
                raise InputError(f"Noise {view}={level}: give {views}, and a level from 0 to 1.")
        self.layout.positions(settings.hide)
        self.style_for(settings.style)

    def inputs(self, referents: Sequence[Referent], settings: Settings) -> dict[str, Tensor]:
        return self.encoder.inputs(open_subjects(referents), settings.conditions)

    def noisy_views(self, referent: Referent, settings: Settings) -> dict[str, Image.Image]:
        """The views that have noise, as the model receives them."""
        inputs = self.inputs([referent], settings) if settings.noise else {}
        return {view: as_picture(inputs[VIEW_INPUTS[view]][0]) for view, _ in settings.noise}

    def candidates(self, referents: Sequence[Referent], settings: Settings) -> Candidates:
        """Targets and distractors, encoded, as the logits processors take them."""
        return self._encode_groups(open_subjects(referents), settings)[1]

    @torch.no_grad()
    def describe(self, referents: Sequence[Referent], settings: Settings) -> list[Description]:
        """Generate an expression for each referent, which needs an `image` and a `bbox`."""
        if not referents:
            return []
        self.check(settings)
        subjects, count = open_subjects(referents), len(referents)
        options = settings.decoding, settings.max_new_tokens, self._style_ids(settings, count)
        if settings.decoding.uses_distractors:
            encoding, candidates = self._encode_groups(subjects, settings)
            sequences = search_among(self.model, candidates, *options)
        else:
            encoding = self.encoder.encode(subjects, settings.conditions)
            sampled = subjects if settings.decoding.name == "sample" else []
            keys = [f"{settings.seed}{one.box}".encode() + one.picture.digest for one in sampled]
            sequences = search(self.model, encoding.outputs, *options, keys)
        wordings = [generated_wording(ids, self.processor.tokenizer) for ids in sequences]
        return self._read(subjects, encoding, wordings, list(range(count)), settings)

    @torch.no_grad()
    def explain(
        self,
        referents: Sequence[Referent],
        expressions: Sequence[Sequence[str]],
        settings: Settings,
    ) -> list[list[Description]]:
        """The same readouts for given expressions, any number for each referent."""
        groups = list(zip(referents, expressions, strict=True))
        owners = [index for index, (_, texts) in enumerate(groups) for _ in texts]
        if not owners:
            return [[] for _ in groups]
        wordings = [given_wording(text, self.processor) for _, texts in groups for text in texts]
        self.check(settings)
        subjects = open_subjects(referents)
        encoding = self.encoder.encode(subjects, settings.conditions)
        flat = iter(self._read(subjects, encoding, wordings, owners, settings))
        return [[next(flat) for _ in texts] for _, texts in groups]

    def _encode_groups(
        self, subjects: list[Subject], settings: Settings
    ) -> tuple[Encoding, Candidates]:
        groups = [[subject, *subject.distractors()] for subject in subjects]
        if min(map(len, groups)) == 1 and not self._said_no_distractors:
            self._said_no_distractors = True
            logger.warning(
                "Warning: a box without distractors is decoded plainly, and there are such boxes. "
                "Distractors are the other boxes given, or the `objects` of the box's `category`."
            )
        return self.encoder.encode_groups(groups, settings.conditions)

    def _style_ids(self, settings: Settings, count: int) -> Tensor | None:
        if settings.style is None:
            return None
        style_id = self.processor.style_id(settings.style)
        return torch.full((count,), style_id, device=self.model.device)

    def _read(
        self,
        subjects: list[Subject],
        encoding: Encoding,
        wordings: list[Wording],
        owners: list[int],
        settings: Settings,
    ) -> list[Description]:
        """One teacher-forced pass, so that readouts belong to the words whatever chose them."""
        ids = [torch.tensor(wording.ids) for wording in wordings]
        batch = Batch(
            self.model,
            encoding,
            labels=pad_sequence(ids, batch_first=True, padding_value=IGNORED).to(self.model.device),
            referent_index=torch.tensor(owners, device=self.model.device),
            words=[wording.tokens for wording in wordings],
            style_ids=self._style_ids(settings, len(wordings)),
            layers=settings.layers,
            protocol=settings.protocol,
            head_maps=settings.head_maps,
        )
        token_log_probs = self.model.token_log_probs(batch.plain_pass[0], batch.labels)
        log_probs = batch.by_word(token_log_probs, add=True)
        results = {method: METHODS[method](batch) for method in settings.methods}
        visible = encoding.visible.cpu().numpy()
        descriptions = []
        for index, (wording, owner) in enumerate(zip(wordings, owners, strict=True)):
            words = [
                Word(wording.text[start:end], start, end, float(log_prob), is_end=start == end)
                for (start, end), log_prob in zip(wording.spans, log_probs[index], strict=True)
            ]
            descriptions.append(
                Description(
                    subjects[owner].box,
                    wording.text,
                    words,
                    self.layout,
                    visible[owner],
                    {method: result[index] for method, result in results.items()},
                    self._flags(wording, visible[owner], subjects[owner], settings),
                )
            )
        return descriptions

    def _flags(
        self, wording: Wording, visible: Any, subject: Subject, settings: Settings
    ) -> list[str]:
        box_share = location_values(subject.box, *subject.picture.size)[-1]
        target = self.layout.slices.get("target")
        hides = bool(settings.hide) or "shapley" in settings.methods
        shallowest = min(self.config.encoder_layers, self.config.decoder_layers)
        raised = {
            "empty": not wording.text.strip(),
            "cut_off": not wording.has_end,
            "small_box": box_share < self.config.smallest_box_share,
            "no_visible_target": target
            and "target" not in settings.hide
            and not visible[target].any(),
            "no_partition_dropout": hides and not self.config.partition_dropout,
            "layers_not_applied": settings.layers and min(settings.layers) >= shallowest,
            "unknown_words": self.processor.tokenizer.unk_token_id in wording.ids,
        }
        return [flag for flag, is_raised in raised.items() if is_raised]
