"""The losses. Each is a batch's part of the mean over the whole optimiser step, so that the parts
of all processes and accumulated batches add up to the same gradient however they are divided.
"""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from modeling_reg.metrics.cider import CiderScorer
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.matching import LISTENER_MARGIN, pooled_partitions
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration
from modeling_reg.model.naming import NamingHead
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.reg.decoding import decode, run_generate, tokenized_from_ids
from modeling_reg.training.batching import TrainingBatch
from modeling_reg.training.corpus import Example
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reinforcer import Reinforcer
from modeling_reg.training.schedule import Counts

LONGEST_SAMPLE = 20  # tokens


def margin_loss(target: Tensor, distractor: Tensor, margin: float) -> Tensor:
    """Mao et al. 2016: max(0, M − log p(S|target) + log p(S|distractor)), over sentences S."""
    return (margin - target + distractor).relu().sum()


def self_critical_loss(log_probs: Tensor, rewards: Tensor, baselines: Tensor) -> Tensor:
    """Rennie et al. 2017: −(r(sample) − baseline) · log p(sample), for [voices, samples]."""
    return -((rewards - baselines) * log_probs).mean(1).sum()


class Loss(nn.Module):
    """The module that Accelerate wraps: all of a step's use of the model happens in `forward`."""

    def __init__(
        self,
        model: RegForConditionalGeneration,
        processor: RegProcessor,
        examples: Sequence[Example],
        options: TrainOptions,
        reinforcer: Reinforcer | None = None,
    ) -> None:
        super().__init__()
        self.reinforcer = reinforcer
        self.model, self.tokenizer, self.options = model, processor.tokenizer, options
        if options.objective == "scst":
            references = {
                (index, processor.style_id(style)): sentences
                for index, example in enumerate(examples)
                for style, sentences in example.sentences.items()
            }
            self.reference_rows = {voice: row for row, voice in enumerate(references)}
            self.cider = CiderScorer(list(references.values()))

    def train(self, mode: bool = True) -> "Loss":
        # The policy that is sampled must be the one that is differentiated: no dropout.
        super().train(mode and self.options.objective not in ("scst", "slr"))
        if self.model.config.listener_size:
            self.model.listener.train(mode)  # it has none, and cuDNN's LSTM learns only so
        return self

    def forward(self, batch: TrainingBatch, counts: Counts) -> Tensor:
        options, model = self.options, self.model
        encoded = model.encoder(**batch.inputs)
        loss = torch.zeros((), device=batch.labels.device)
        if options.ce_weight or options.objective != "scst":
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
            loss = loss + self._scst(batch, encoded) / counts.voices
        return loss

    def _cross_entropy(self, batch: TrainingBatch, states: Tensor) -> Tensor:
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

    def _mmi(self, batch: TrainingBatch, encoded: RegEncoderOutput, states: Tensor) -> Tensor:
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

    def _joint(self, batch: TrainingBatch, encoded: RegEncoderOutput, states: Tensor) -> Tensor:
        """Yu et al. 2017: speaker and listener prefer a true pair to one with a wrong half."""
        model, paired = self.model, batch.rival_index >= 0
        if not paired.any():
            return states.new_zeros(())
        own, rivals = batch.referent_index[paired], batch.rival_index[paired]
        labels, wrong = batch.labels[paired], batch.rival_labels[paired]

        def per_token(labels: Tensor, rows: Tensor, states: Tensor | None = None) -> Tensor:
            if states is None:
                states = decode(model, encoded, labels, rows, batch.style_ids[paired])
            return model.token_log_probs(states, labels).sum(1) / (labels != IGNORED).sum(1)

        true = per_token(labels, own, states[paired]).repeat(2)
        false = torch.cat([per_token(labels, rivals), per_token(wrong, own)])
        speaker = self.options.mmi_weight * margin_loss(true, false, self.options.margin)
        shown = model.listener.objects(pooled_partitions(model.config, encoded))
        said, other = model.listener.sentences(labels), model.listener.sentences(wrong)
        true = (said * shown[own]).sum(1).repeat(2)
        false = torch.cat([said * shown[rivals], other * shown[own]]).sum(1)
        return speaker + margin_loss(true, false, LISTENER_MARGIN)

    def _scst(self, batch: TrainingBatch, encoded: RegEncoderOutput) -> Tensor:
        model, count, device = self.model, self.options.samples, batch.labels.device
        rows, _, styles = torch.tensor(batch.voices, device=device).T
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
        labels = pad_sequence([torch.tensor(ids) for ids in samples], True, IGNORED).to(device)
        states = decode(model, encoded, labels, drawn, drawn_styles)
        # Else every sample could be made less likely by moving its probability to [UNK].
        log_probs = model.token_log_probs(states, labels, as_sampled=True).sum(1)
        return self_critical_loss(log_probs.view(-1, count), rewards, baselines)

    def _rewards(self, sequences: list[list[int]], batch: TrainingBatch) -> Tensor:
        """[voices, sequences of each]: the reinforcer's probability, or CIDEr, not ×100."""
        each, device = len(sequences) // len(batch.voices), batch.labels.device
        if self.reinforcer is not None:
            labels = pad_sequence([torch.tensor(ids) for ids in sequences], True, IGNORED)
            examples = torch.tensor(batch.voices)[:, 1].repeat_interleave(each)
            logits = self.reinforcer(labels.to(device), examples.to(device))
            return logits.float().sigmoid().view(-1, each)
        rewards = [
            self.cider.score(
                tokenized_from_ids(ids, self.tokenizer).text,
                self.reference_rows[batch.voices[index // each][1:]],
            )
            for index, ids in enumerate(sequences)
        ]
        return torch.tensor(rewards, device=device).view(-1, each) / 100
