"""Encoded targets with their distractors, and how likely a sentence is under each."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration

TOKENS_PER_PASS = 2048  # bounds the logits, which are [tokens, vocabulary]
ROWS_PER_PASS = 128  # bounds cross-attention's keys and values, of which each row has a copy


@dataclass(frozen=True)
class Candidates:
    encoded: RegEncoderOutput  # a row for each distinct box
    groups: Sequence[Sequence[int]]  # per referent: its target's row, then its distractors'

    @property
    def targets(self) -> RegEncoderOutput:
        return self.encoded.select(self.tensor([group[0] for group in self.groups]))

    def tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.encoded["attention_mask"].device)

    def pick(self, rows: Tensor) -> tuple[RegEncoderOutput, Tensor]:
        """The decoder's `encoded` and `referent_index` for these rows, without unused boxes."""
        used, index = rows.unique(return_inverse=True)
        return self.encoded.select(used), index


@torch.no_grad()
def sentence_log_probs(
    model: RegForConditionalGeneration,
    candidates: Candidates,
    sentences: Sequence[tuple[int, Sequence[int]]],
    style_ids: Tensor | None = None,  # [referents]
) -> list[Tensor]:
    """For each (referent, token ids): the log-probability under each candidate, target first."""
    jobs = [(owner, row, ids) for owner, ids in sentences for row in candidates.groups[owner]]
    order = sorted(range(len(jobs)), key=lambda job: -len(jobs[job][2]))
    totals = torch.zeros(len(jobs))
    while order:
        size = max(1, min(ROWS_PER_PASS, TOKENS_PER_PASS // len(jobs[order[0]][2])))
        part, order = order[:size], order[size:]
        owners, rows, texts = zip(*(jobs[job] for job in part), strict=True)
        labels = pad_sequence([torch.tensor(ids) for ids in texts], True, IGNORED).to(model.device)
        encoded, index = candidates.pick(candidates.tensor(rows))
        states = model.decoder(
            model.prepare_decoder_input_ids_from_labels(labels),
            encoded,
            referent_index=index,
            style_ids=None if style_ids is None else style_ids[candidates.tensor(owners)],
        )[-1]
        totals[part] = model.token_log_probs(states, labels).sum(1).cpu()
    return list(totals.split([len(candidates.groups[owner]) for owner, _ in sentences]))
