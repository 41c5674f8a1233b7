"""A checkpoint as a listener: it picks the candidate under which an expression is likeliest."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from dataset_scripts.records import Referent
from modeling_reg.checkpoints.devices import pick_device
from modeling_reg.checkpoints.finding import locate
from modeling_reg.checkpoints.fingerprint import model_fingerprint
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.checkpoints.provenance import read_training_images
from modeling_reg.decoding.candidates import sentence_log_probs
from modeling_reg.decoding.encoding import BoxEncoder, Conditions
from modeling_reg.decoding.hearing import Hearing, Listener, Verdict
from modeling_reg.decoding.subjects import open_subjects
from modeling_reg.model.errors import InputError
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor

TIE = 1e-4  # nats: equal candidates differ by rounding, which depends on the batch


class ModelListener(Listener):
    """It hears in the style of `dataset` if the model has that, else in its first."""

    def __init__(
        self,
        model: RegForConditionalGeneration,
        processor: RegProcessor,
        dataset: str | None = None,
        name: str | None = None,
    ) -> None:
        self.model, self.processor = model.eval(), processor
        self.encoder = BoxEncoder(self.model, processor)
        self.name, self.fingerprint = name or model.name_or_path, model_fingerprint(model)
        self.style = dataset if dataset in processor.styles else next(iter(processor.styles), None)
        if model.name_or_path:
            self.trained_images = frozenset(read_training_images(model.name_or_path))

    @classmethod
    def load(
        cls, name_or_path: str | Path, dataset: str | None = None, device: str | None = None
    ) -> "ModelListener":
        place = pick_device(device)
        model, processor = load_checkpoint(locate(name_or_path))
        return cls(model.to(place), processor, dataset, str(name_or_path))

    def hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[Hearing]:
        groups = [[subject, *subject.distractors()] for subject in open_subjects(referents)]
        asked = [n for n, group in enumerate(groups) if len(group) > 1 and expressions[n]]
        verdicts: dict[int, list[Verdict]] = {number: [] for number in range(len(groups))}
        if asked:
            _, candidates = self.encoder.encode_groups([groups[n] for n in asked], Conditions())
            sentences = [
                (owner, ids) for owner, n in enumerate(asked) for ids in self._ids(expressions[n])
            ]
            style_id = self.processor.style_id(self.style) if self.style else 0
            style_ids = candidates.tensor([style_id] * len(asked))
            log_probs = sentence_log_probs(self.model, candidates, sentences, style_ids)
            for (owner, _), own in zip(sentences, log_probs, strict=True):
                verdicts[asked[owner]].append(self._verdict(own))
        return [
            Hearing.of([subject.box for subject in group], texts, verdicts[n], self._unknown(texts))
            for n, (group, texts) in enumerate(zip(groups, expressions, strict=True))
        ]

    def _unknown(self, texts: Sequence[str]) -> list[bool]:
        unknown = self.processor.tokenizer.unk_token_id
        return [unknown in ids for ids in self._ids(texts)] if texts else []

    def _ids(self, texts: Sequence[str]) -> Iterable[list[int]]:
        """Of a text that is longer than the model holds, the start is heard."""
        ids = self.processor.tokenize(texts).input_ids
        slots, end = self.model.config.max_position_embeddings, self.model.config.eos_token_id
        return ([*own, end][:slots] for own in ids)

    def _verdict(self, log_probs: Tensor) -> Verdict:
        if not math.isfinite(log_probs.sum()):
            raise InputError(
                f"The listener {self.name} gives log-probabilities that are not finite, so its "
                "weights are damaged or its training diverged. Choose another --listener."
            )
        probability = torch.softmax(log_probs.double(), 0)[0]
        return Verdict(float(probability), bool(log_probs[0] - log_probs[1:].max() > TIE))
