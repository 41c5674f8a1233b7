"""What a region of the picture does for each word, beside regions of its shape elsewhere."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from modeling_reg.attribution.region_masks import region_mask, regions_of
from modeling_reg.attribution.repainting import elsewhere, repainted
from modeling_reg.attribution.result import Effect
from modeling_reg.model.geometry import PixelCorners, pixel_corners
from modeling_reg.speakers.seam import Conditions, Seen, Speaker
from modeling_reg.speakers.subjects import Picture, Subject
from modeling_reg.speakers.wording import Wording

Fill = Callable[[Image.Image, np.ndarray, PixelCorners], Image.Image]


@dataclass(frozen=True)
class Effects:
    speaker: Speaker
    conditions: Conditions
    controls: int
    fill: Fill = repainted

    def of(
        self, subject: Subject, seen: Seen, wordings: Sequence[Wording]
    ) -> list[dict[str, Effect]]:
        """For each sentence of one box, the effect of each of its `regions`."""
        size, corners = subject.picture.size, pixel_corners(subject.box, *subject.picture.size)
        whole = self._words(seen, wordings)
        ends = np.cumsum([len(wording.tokens) for wording in wordings])[:-1]

        def fall(mask: np.ndarray) -> np.ndarray:
            picture = Picture(self.fill(subject.picture.image, mask, corners), {})
            (changed,) = self.speaker.see([replace(subject, picture=picture)], self.conditions)
            return whole - self._words(changed, wordings)

        found: list[dict[str, Effect]] = [{} for _ in wordings]
        for name, region in (regions_of(subject.referent) or {}).items():
            mask = region_mask(name, region, subject.referent, size)
            mask[corners[1] : corners[3], corners[0] : corners[2]] = False
            effect, falls = np.zeros_like(whole), []
            if mask.any():
                key = zlib.crc32(f"{self.conditions.seed}".encode() + np.packbits(mask).tobytes())
                others = elsewhere(mask, corners, self.controls, np.random.default_rng(key))
                effect, falls = fall(mask), [fall(other) for other in others]
            controls = np.split(np.mean(falls, 0), ends) if falls else [None] * len(wordings)
            for own, effects, control in zip(found, np.split(effect, ends), controls, strict=True):
                own[str(name)] = Effect(effects, control, float(mask.mean()))
        return found

    def _words(self, seen: Seen, wordings: Sequence[Wording]) -> np.ndarray:
        """The log-probabilities of all sentences' words, end to end."""
        tokens = self.speaker.read([seen] * len(wordings), wordings).double().cpu().numpy()
        pairs = zip(tokens, wordings, strict=True)
        return np.array([row[word].sum() for row, wording in pairs for word in wording.tokens])
