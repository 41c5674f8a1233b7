"""Encoded targets with their distractors, and how likely a sentence is under each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.modeling_reg import IGNORED, RegForConditionalGeneration

TOKENS_PER_PASS = 2048  # bounds the logits, which are [tokens, vocabulary]
ROWS_PER_PASS = 128  # bounds cross-attention's keys and values, of which each row has a copy
TOKENS_PER_LINE = 128  # self-attention costs its square


class Token(NamedTuple):
    input_id: int
    label: int
    position: int  # in its sentence
    style_id: int
    pair: int  # which sentence under which candidate


@dataclass(frozen=True)
class Candidates:
    encoded: RegEncoderOutput  # a row for each distinct box
    groups: Sequence[Sequence[int]]  # per referent: its target's row, then its distractors'

    @property
    def targets(self) -> RegEncoderOutput:
        return self.encoded.select(self.tensor([group[0] for group in self.groups]))

    def tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.encoded["attention_mask"].device)


@torch.no_grad()
def sentence_log_probs(
    model: RegForConditionalGeneration,
    candidates: Candidates,
    sentences: Sequence[tuple[int, Sequence[int]]],
    style_ids: Tensor | None = None,  # [referents]
) -> list[Tensor]:
    """For each (referent, token ids): the log-probability under each candidate, target first."""
    styles = [0] * len(candidates.groups) if style_ids is None else style_ids.tolist()
    start, pairs = model.config.decoder_start_token_id, 0
    # A box's sentences lie end to end in a line, so that they share its keys and values.
    lines: dict[int, list[list[Token]]] = {}
    for owner, sentence in sentences:
        for row in candidates.groups[owner]:
            own = lines.setdefault(row, [[]])
            if own[-1] and len(own[-1]) + len(sentence) > TOKENS_PER_LINE:
                own.append([])
            steps = enumerate(pairwise([start, *sentence]))
            own[-1] += [Token(*step, position, styles[owner], pairs) for position, step in steps]
            pairs += 1

    waiting = [(row, line) for row, own in lines.items() for line in own]
    waiting.sort(key=lambda item: -len(item[1]))
    totals = torch.zeros(pairs)
    while waiting:
        longest = len(waiting[0][1])
        size = max(1, min(ROWS_PER_PASS, TOKENS_PER_PASS // longest))
        part, waiting = waiting[:size], waiting[size:]
        padding = Token(model.config.pad_token_id, IGNORED, 0, 0, 0)
        table = torch.tensor([line + [padding] * (longest - len(line)) for _, line in part])
        ids, labels, positions, line_styles, owners = table.to(model.device).unbind(-1)
        encoded = candidates.encoded.select(candidates.tensor([row for row, _ in part]))
        states = model.decoder(ids, encoded, style_ids=line_styles, position_ids=positions)[-1]
        log_probs = model.token_log_probs(states, labels)
        totals.index_add_(0, owners.flatten().cpu(), log_probs.flatten().cpu())
    return list(totals.split([len(candidates.groups[owner]) for owner, _ in sentences]))
