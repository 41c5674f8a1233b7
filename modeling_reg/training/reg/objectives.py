"""The losses. Each is a batch's part of the mean over the whole optimiser step, so that the parts
of all processes and accumulated batches add up to the same gradient however they are divided.
"""

import logging
from collections.abc import Sequence
from copy import deepcopy
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from modeling_reg.decoding.consensus import most_agreed
from modeling_reg.metrics.cider import CiderScorer
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.modeling_reg import (
    IGNORED,
    LISTENER_MARGIN,
    JointEmbedding,
    NamingHead,
    RegForConditionalGeneration,
    pooled_partitions,
)
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.reg.decoding import decode, run_generate, tokenized_from_ids
from modeling_reg.training.batching import StepCounts
from modeling_reg.training.corpus import TrainingExample
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.batching import RegBatch, RegBatcher

logger = logging.getLogger(__name__)


REINFORCER_SIZE, REINFORCER_EPOCHS = 128, 5
REINFORCER_BATCH_SIZE, REINFORCER_RATE = 64, 1e-3
SAME_KIND = 0.5  # of the reinforcer's wrong objects; the others are any

LONGEST_SAMPLE = 20  # tokens


class Reinforcer(nn.Module):
    """Yu et al. (2017): a classifier of whether a sentence is its object's, as a reward.

    It knows each training example as the speaker saw it before this run, and is then frozen.
    """

    objects: Tensor

    def __init__(self, model: RegForConditionalGeneration, batcher: RegBatcher) -> None:
        super().__init__()
        self.embedding = JointEmbedding(model.config, REINFORCER_SIZE)
        self.judge = nn.Sequential(
            nn.Linear(3 * REINFORCER_SIZE, REINFORCER_SIZE),
            nn.ReLU(),
            nn.Linear(REINFORCER_SIZE, 1),
        )
        with torch.no_grad():
            batches = (batcher.batch(step).to(model.device) for step in batcher.steps(0))
            parts = [
                pooled_partitions(model.config, model.eval().encoder(**batch.inputs))
                for batch in batches
            ]
        self.register_buffer("objects", torch.cat(parts).float())
        self.embedding.standardise(self.objects)

    def forward(self, labels: Tensor, examples: Tensor) -> Tensor:
        """For each pair, the log-odds that they belong together."""
        texts = self.embedding.sentences(labels)
        objects = self.embedding.objects(self.objects[examples])
        scale = REINFORCER_SIZE**0.5
        return self.judge(scale * torch.cat([texts, objects, scale * texts * objects], -1))[:, 0]


def trained_reinforcer(model: RegForConditionalGeneration, batcher: RegBatcher) -> Reinforcer:
    """`batcher` has the training examples as they are. The seed alone decides the result."""
    torch.manual_seed(batcher.options.seed)
    device, examples = model.device, batcher.examples
    reinforcer = Reinforcer(model, batcher).to(device)
    pairs = [(item.example, torch.tensor(s.ids)) for item in batcher.items for s in item.sentences]
    optimiser = torch.optim.AdamW(reinforcer.parameters(), REINFORCER_RATE)

    def wrong_for(example: int) -> int:
        if (rivals := examples[example].rivals) and torch.rand(()) < SAME_KIND:
            return rivals[torch.randint(len(rivals), ())]
        return (example + int(torch.randint(1, len(examples), ()))) % len(examples)

    for _ in range(REINFORCER_EPOCHS):
        right = 0
        for drawn in torch.randperm(len(pairs)).split(REINFORCER_BATCH_SIZE):
            targets, ids = zip(*(pairs[index] for index in drawn), strict=True)
            labels = pad_sequence([*ids, *ids], True, IGNORED).to(device)
            logits = reinforcer(
                labels, torch.tensor([*targets, *map(wrong_for, targets)], device=device)
            )
            is_target = torch.arange(len(logits), device=device) < len(targets)
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(logits, is_target.float()).backward()
            optimiser.step()
            right += int(((logits > 0) == is_target).sum())
    logger.info(f"The reinforcer is right on {right / (2 * len(pairs)):.0%} of its training pairs.")
    return reinforcer.requires_grad_(False)


def margin_loss(target: Tensor, distractor: Tensor, margin: float) -> Tensor:
    """Mao et al. 2016: max(0, M − log p(S|target) + log p(S|distractor)), over sentences S."""
    return (margin - target + distractor).relu().sum()


def self_critical_loss(log_probs: Tensor, rewards: Tensor, baselines: Tensor) -> Tensor:
    """Rennie et al. 2017: −(r(sample) − baseline) · log p(sample), for [groups, samples]."""
    return -((rewards - baselines) * log_probs).mean(1).sum()


class ConsensusTeacher:
    """The starting model's consensus decoding, which sequence-level distillation (Kim and Rush
    2016) makes the student's greedy expression. As no module, it is neither trained nor saved.
    """

    def __init__(self, model: RegForConditionalGeneration, tokenizer: Any, beams: int) -> None:
        self.model, self.tokenizer, self.beams = deepcopy(model).eval(), tokenizer, beams

    @torch.no_grad()
    def labels(self, inputs: dict[str, Tensor], rows: Tensor, styles: Tensor) -> Tensor:
        """[rows, tokens]: what it says of those rows of the encoder's `inputs`."""
        model, beams = self.model, self.beams
        encoded = model.encoder(**inputs, packed=True)
        search = {"num_beams": beams, "num_return_sequences": beams, "do_sample": False}
        sequences = run_generate(model, encoded.select(rows), LONGEST_SAMPLE, styles, **search)
        texts = [tokenized_from_ids(ids, self.tokenizer) for ids in sequences]
        labels = _padded(sequences, rows.device)
        states = decode(
            model, encoded, labels, rows.repeat_interleave(beams), styles.repeat_interleave(beams)
        )
        log_probs = model.token_log_probs(states, labels).sum(1)
        parts = (slice(start, start + beams) for start in range(0, len(texts), beams))
        chosen = [most_agreed(texts[part], log_probs[part]) for part in parts]
        return _padded([[*text.ids] for text in chosen], rows.device)


def _padded(sequences: list[list[int]], device: torch.device) -> Tensor:
    return pad_sequence([torch.tensor(ids) for ids in sequences], True, IGNORED).to(device)


class RegLoss(nn.Module):
    """The module that Accelerate wraps: all of a step's use of the model happens in `forward`."""

    def __init__(
        self,
        model: RegForConditionalGeneration,
        processor: RegProcessor,
        examples: Sequence[TrainingExample],
        options: TrainOptions,
        reinforcer: Reinforcer | None = None,
    ) -> None:
        super().__init__()
        self.reinforcer = reinforcer
        self.model, self.tokenizer, self.options = model, processor.tokenizer, options
        if options.objective == "consensus":
            self.teacher = ConsensusTeacher(model, self.tokenizer, options.samples)
        if options.objective == "scst":
            self.reference_rows, self.scorers = {}, {}
            for style_id, style in enumerate(processor.styles):  # each weighs words in its own way
                chosen = [n for n, example in enumerate(examples) if style in example.sentences]
                self.reference_rows[style_id] = {index: row for row, index in enumerate(chosen)}
                self.scorers[style_id] = CiderScorer([examples[n].sentences[style] for n in chosen])

    def train(self, mode: bool = True) -> "RegLoss":
        # The policy that is sampled must be the one that is differentiated: no dropout.
        super().train(mode and self.options.objective not in ("scst", "slr"))
        if self.model.config.listener_size:
            self.model.listener.train(mode)  # it has none, and cuDNN's LSTM learns only so
        return self

    def forward(self, batch: RegBatch, counts: StepCounts) -> Tensor:
        options, model = self.options, self.model
        encoded = model.encoder(**batch.inputs, packed=options.objective != "slr")  # which pools
        loss = torch.zeros((), device=batch.labels.device)
        if options.ce_weight or options.objective not in ("scst", "consensus"):
            original = options.protocol == "original"
            states = decode(
                model, encoded, batch.labels, batch.referent_index, batch.style_ids, original
            )
            loss = options.ce_weight * self._cross_entropy(batch, states) / counts.tokens
        if options.objective == "mmi":
            # Per token, like the cross-entropy, which keeps the two in Mao et al.'s proportion.
            loss = loss + options.mmi_weight * self._mmi(batch, encoded, states) / counts.tokens
        if options.objective == "slr":
            loss = loss + self._joint(batch, encoded, states) / counts.sentences
        if options.objective in ("scst", "slr"):
            loss = loss + self._scst(batch, encoded) / counts.reference_groups
        if options.objective == "consensus":
            loss = loss + self._distilled(batch, encoded) / counts.reference_groups
        return loss

    def _distilled(self, batch: RegBatch, encoded: RegEncoderOutput) -> Tensor:
        rows, _, styles = torch.tensor(batch.reference_groups, device=batch.labels.device).T
        labels = self.teacher.labels(batch.inputs, rows, styles)
        states = decode(self.model, encoded, labels, rows, styles)
        return -self.model.token_log_probs(states, labels).sum()

    def _cross_entropy(self, batch: RegBatch, states: Tensor) -> Tensor:
        head, scored = self.model.head, batch.labels != IGNORED
        labels, smoothing = batch.labels[scored], self.options.label_smoothing
        total = partial(F.cross_entropy, target=labels, reduction="sum", label_smoothing=smoothing)
        if not isinstance(head, NamingHead):
            return total(head(states[scored]).float())
        trained, by_slot = head.routes(states[scored])
        either = torch.logaddexp(trained, by_slot)
        # A word for the target's kind counts only through the slot, or that would fall out of use.
        missed = either.gather(1, labels[:, None]) - by_slot.gather(1, labels[:, None])
        return total(either) + missed[batch.names_kind[scored]].sum()

    def _mmi(self, batch: RegBatch, encoded: RegEncoderOutput, states: Tensor) -> Tensor:
        paired = batch.rival_index >= 0
        if not paired.any():
            return states.new_zeros(())
        labels, rivals = batch.labels[paired], batch.rival_index[paired]
        rival_states = decode(self.model, encoded, labels, rivals, batch.style_ids[paired])
        return margin_loss(
            self.model.token_log_probs(states[paired], labels).sum(1),
            self.model.token_log_probs(rival_states, labels).sum(1),
            self.options.margin,
        )

    def _joint(self, batch: RegBatch, encoded: RegEncoderOutput, states: Tensor) -> Tensor:
        """Yu et al. 2017: speaker and listener prefer a true pair to one with a wrong half."""
        model, paired = self.model, batch.rival_index >= 0
        if not paired.any():
            return states.new_zeros(())
        targets, rivals = batch.referent_index[paired], batch.rival_index[paired]
        labels, wrong = batch.labels[paired], batch.rival_labels[paired]

        def per_token(labels: Tensor, rows: Tensor, states: Tensor | None = None) -> Tensor:
            if states is None:
                states = decode(model, encoded, labels, rows, batch.style_ids[paired])
            return model.token_log_probs(states, labels).sum(1) / (labels != IGNORED).sum(1)

        true = per_token(labels, targets, states[paired]).repeat(2)
        false = torch.cat([per_token(labels, rivals), per_token(wrong, targets)])
        speaker = self.options.mmi_weight * margin_loss(true, false, self.options.margin)
        objects = model.listener.objects(pooled_partitions(model.config, encoded))
        true_texts, wrong_texts = model.listener.sentences(labels), model.listener.sentences(wrong)
        true = (true_texts * objects[targets]).sum(1).repeat(2)
        false = torch.cat([true_texts * objects[rivals], wrong_texts * objects[targets]]).sum(1)
        return speaker + margin_loss(true, false, LISTENER_MARGIN)

    def _scst(self, batch: RegBatch, encoded: RegEncoderOutput) -> Tensor:
        model, count, device = self.model, self.options.samples, batch.labels.device
        rows, _, styles = torch.tensor(batch.reference_groups, device=device).T
        drawn, drawn_styles = rows.repeat_interleave(count), styles.repeat_interleave(count)
        samples = run_generate(
            model, encoded.select(drawn), LONGEST_SAMPLE, drawn_styles, do_sample=True, top_k=0
        )
        rewards = self._rewards(samples, batch)
        if self.options.scst_baseline == "greedy":
            greedy = run_generate(model, encoded.select(rows), LONGEST_SAMPLE, styles)
            baselines = self._rewards(greedy, batch)
        else:
            baselines = (rewards.sum(1, keepdim=True) - rewards) / (count - 1)
        labels = _padded(samples, device)
        states = decode(model, encoded, labels, drawn, drawn_styles)
        # Else every sample could be made less likely by moving its probability to [UNK].
        log_probs = model.token_log_probs(states, labels, as_sampled=True).sum(1)
        return self_critical_loss(log_probs.view(-1, count), rewards, baselines)

    def _rewards(self, sequences: list[list[int]], batch: RegBatch) -> Tensor:
        """[groups, sequences of each]: the reinforcer's probability, or CIDEr, not ×100."""
        each, device = len(sequences) // len(batch.reference_groups), batch.labels.device
        if self.reinforcer is not None:
            examples = torch.tensor(batch.reference_groups)[:, 1].repeat_interleave(each)
            logits = self.reinforcer(_padded(sequences, device), examples.to(device))
            return logits.float().sigmoid().view(-1, each)

        @cache  # samples are often the same
        def reward(example: int, style_id: int, ids: tuple[int, ...]) -> float:
            text = tokenized_from_ids([*ids], self.tokenizer).text
            return self.scorers[style_id].score(text, self.reference_rows[style_id][example])

        rewards = [
            reward(*batch.reference_groups[index // each][1:], tuple(ids))
            for index, ids in enumerate(sequences)
        ]
        return torch.tensor(rewards, device=device).nan_to_num().view(-1, each) / 100
