"""What a region of the picture does for each word, beside regions of its shape elsewhere."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from modeling_reg.attribution.region_masks import region_mask, regions_of
from modeling_reg.attribution.repainting import elsewhere, repainted
from modeling_reg.attribution.result import Effect
from modeling_reg.model.geometry import pixel_corners
from modeling_reg.speakers.seam import Conditions, Seen, Speaker
from modeling_reg.speakers.subjects import Picture, Subject
from modeling_reg.speakers.wording import Wording

Fill = Callable[[Image.Image, np.ndarray, np.ndarray], Image.Image]


@dataclass(frozen=True)
class Effects:
    speaker: Speaker
    conditions: Conditions
    controls: int
    fill: Fill = repainted

    def of(
        self, subject: Subject, seen: Seen, wordings: Sequence[Wording]
    ) -> list[dict[str, Effect]]:
        """For each sentence of one box, the effect of each of its `regions`.

        A region beside the target leaves the target's box alone, and so do its controls. One that
        lies mostly within that box is repainted whole, and its controls lie within the box too.
        """
        size = subject.picture.size
        x1, y1, x2, y2 = pixel_corners(subject.box, *size)
        target = np.zeros(size[::-1], dtype=bool)
        target[y1:y2, x1:x2] = True
        whole = self._words(seen, wordings)
        ends = np.cumsum([len(wording.tokens) for wording in wordings])[:-1]

        def fall(mask: np.ndarray, spared: np.ndarray) -> np.ndarray:
            picture = Picture(self.fill(subject.picture.image, mask, spared), {})
            (changed,) = self.speaker.see([replace(subject, picture=picture)], self.conditions)
            return whole - self._words(changed, wordings)

        found: list[dict[str, Effect]] = [{} for _ in wordings]
        for name, region in (regions_of(subject.referent) or {}).items():
            mask = region_mask(name, region, subject.referent, size)
            on_target = bool(target[mask].mean() > 0.5)
            spared = np.zeros_like(target) if on_target else target
            mask = mask & ~spared
            key = zlib.crc32(f"{self.conditions.seed}".encode() + np.packbits(mask).tobytes())
            barred = ~target if on_target else target
            others = elsewhere(mask, barred, self.controls, np.random.default_rng(key))
            effect, falls = fall(mask, spared), [fall(other, spared) for other in others]
            controls = np.split(np.mean(falls, 0), ends) if falls else [None] * len(wordings)
            for own, effects, control in zip(found, np.split(effect, ends), controls, strict=True):
                own[str(name)] = Effect(effects, control, float(mask.mean()), on_target)
        return found

    def _words(self, seen: Seen, wordings: Sequence[Wording]) -> np.ndarray:
        """The log-probabilities of all sentences' words, end to end."""
        tokens = self.speaker.read([seen] * len(wordings), wordings).cpu().double().numpy()
        pairs = zip(tokens, wordings, strict=True)
        return np.array([row[word].sum() for row, wording in pairs for word in wording.tokens])
