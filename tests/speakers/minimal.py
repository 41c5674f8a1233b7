"""A whole speaker that has the base alone. Each partition is one token of three numbers."""

import re

import torch
from PIL import ImageStat

from modeling_reg.core.layout import Grid, PartitionLayout
from modeling_reg.speakers import base, loading
from modeling_reg.text.tokenized import TokenizedText

WORDS = ["", "unknown", "left", "right", "top", "red", "green", "ring"]  # the first is the end
WEIGHTS = torch.randn(8, 3, 3, 8, generator=torch.Generator().manual_seed(0))  # by the last word


class Minimal(base.Speaker):
    name = fingerprint = "minimal"
    info = base.SpeakerInfo(("target", "location", "context"), {"decoder": 1}, max_tokens=24)

    def encode(self, stimuli, options):
        return [self.encode_box(s.picture.image, *s.box, options.hide) for s in stimuli]

    def encode_box(self, image, x, y, w, h, hide):
        box, whole = (x, y, x + w, y + h), (0, 0, *image.size)
        grids = {"target": [Grid(1, 1, box)], "context": [Grid(1, 1, whole)]}
        layout = PartitionLayout.contiguous(dict.fromkeys(self.info.partitions, 1), grids)
        encoding = base.Encoding(layout, visible=~layout.positions(hide))
        inside, around = (ImageStat.Stat(image.crop(part)).mean for part in (box, whole))
        encoding.tokens = torch.tensor([inside, [x, y, w], around]) / 100
        return encoding

    def next_word(self, encoding, last, hide=()):
        visible = torch.tensor(encoding.visible & ~encoding.layout.positions(hide)).float()
        return torch.einsum("p,pn,pnw->w", visible, encoding.tokens, WEIGHTS[last]).log_softmax(0)

    def tokenize(self, text, truncate=False):
        words = list(re.finditer(r"\w+|\S", text))
        ids = [WORDS.index(word[0]) if word[0] in WORDS else 1 for word in words] + [0]
        return TokenizedText.of(text, ids, [word.span() for word in words], unknown=1 in ids)

    def generate(self, encodings, max_new_tokens, logits_hook=None):
        ids = torch.zeros(len(encodings), 1, dtype=torch.long)
        for _ in range(max_new_tokens):
            scores = torch.stack([*map(self.next_word, encodings, ids[:, -1])])
            scores = logits_hook(ids[:, 1:], scores) if logits_hook else scores
            ids = torch.cat([ids, scores.argmax(1, keepdim=True)], dim=1)
        rows = (row[1 : [*row, 0].index(0, 1)] for row in ids.tolist())
        return [self.tokenize(" ".join(WORDS[token] for token in row)) for row in rows]

    def log_probs(self, encodings, sentences, hide=()):
        table = torch.zeros(len(sentences), max(len(sentence.ids) for sentence in sentences))
        for row, encoding, sentence in zip(table, encodings, sentences, strict=True):
            for place, (last, token) in enumerate(zip([0, *sentence.ids], sentence.ids)):  # noqa: B905
                row[place] = self.next_word(encoding, last, hide)[token]
        return table


loading.FAMILIES["minimal"] = lambda source: Minimal() if source.name == "minimal" else None
