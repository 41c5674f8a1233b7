"""Targets with their distractors: each box seen once, and a sentence's likelihood under each."""

from collections.abc import Hashable, Sequence
from itertools import islice, product

import torch
from cachetools import LRUCache
from torch import Tensor

from modeling_reg.speakers.seam import Conditions, Seen, Speaker
from modeling_reg.speakers.subjects import Subject
from modeling_reg.speakers.wording import Wording

MEMORY_BYTES = 256 << 20  # about 80 boxes of the `paper` preset, and 850 of `small`
BOXES_PER_PASS = 32

Candidates = Sequence[Seen]
"""A target, and then its distractors."""


class Memory:
    """The latest boxes, since one referent's distractor is the next one's target."""

    def __init__(self, speaker: Speaker, size: int = MEMORY_BYTES) -> None:
        self.speaker = speaker
        self.kept: LRUCache[Hashable, Seen] = LRUCache(size, lambda seen: seen.nbytes)

    def see(self, groups: Sequence[Sequence[Subject]], conditions: Conditions) -> list[Candidates]:
        def key(one: Subject) -> Hashable:
            return one.picture.digest, one.box, conditions, self.speaker.annotations(one)

        keys = [[key(subject) for subject in group] for group in groups]
        subjects = {
            name: subject
            for own, group in zip(keys, groups, strict=True)
            for name, subject in zip(own, group, strict=True)
        }
        found = {name: self.kept[name] for name in subjects if name in self.kept}
        missing = iter([name for name in subjects if name not in found])
        while part := list(islice(missing, BOXES_PER_PASS)):
            seen = self.speaker.see([subjects[name] for name in part], conditions)
            found.update(zip(part, seen, strict=True))
        self.kept.update(item for item in found.items() if item[1].nbytes <= self.kept.maxsize)
        return [[found[name] for name in own] for own in keys]


def likelihoods(
    speaker: Speaker, groups: Sequence[Candidates], wordings: Sequence[Sequence[Wording]]
) -> list[Tensor]:
    """For each group, the counted words' log-probability [its wordings, its candidates]."""
    tables = list(zip(wordings, groups, strict=True))
    said, seen = zip(*(pair for table in tables for pair in product(*table)), strict=True)
    tokens = speaker.read(seen, said).cpu()  # first, since Apple's GPUs have no float64
    lengths = torch.tensor([len(wording.counted_ids) for wording in said])
    totals = tokens.where(torch.arange(tokens.shape[1]) < lengths[:, None], 0).sum(1).double()
    parts = totals.split([len(own) * len(group) for own, group in tables])
    return [part.view(-1, len(group)) for part, group in zip(parts, groups, strict=True)]
