"""Whether words of place, size and order are true of a box, by the boxes alone."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from modeling_reg.core.boxes import Box, clipped_box, overlap
from modeling_reg.text.relations import NEAR, Rank
from modeling_reg.text.word_lists import EDGES, OPPOSITES

# What counts as a clear lead: as a part of the picture, or for a size as a ratio's logarithm.
_SIDEWAYS, _UPWARDS, _NEARER, _CENTRAL, _LARGER = 0.08, 0.1, 0.1, 0.1, 0.3
_CLOSE, _FURTHER = 0.1, 0.05  # the widest gap between neighbours, and a clear lead in it
_LANDMARK_AT = {"left": (1, 0), "right": (-1, 0), "top": (0, 1), "bottom": (0, -1)}


@dataclass(frozen=True)
class Places:
    """Within a picture of that size."""

    width: int
    height: int

    def _fractions(self, box: Box) -> list[float]:
        return [v / s for v, s in zip(box, (self.width, self.height) * 2, strict=True)]

    def _how(self, place: str, box: Box) -> float:
        """How much the word suits the box, in clear leads. 0 is the middle of the picture."""
        x, y, w, h = self._fractions(box)
        if place in OPPOSITES:
            return -self._how(OPPOSITES[place], box)
        return {
            "right": (x + w / 2 - 0.5) / _SIDEWAYS,
            "bottom": (y + h / 2 - 0.5) / _UPWARDS,
            "front": (y + h - 0.7) / _NEARER,  # by where it stands
            "middle": (0.25 - math.hypot(x + w / 2 - 0.5, (y + h / 2 - 0.5) / 2)) / _CENTRAL,
            "big": math.log(w * h) / 2 / _LARGER,
            "tall": math.log(h) / _LARGER,
        }[place]

    def _lead(self, place: str, box: Box, other: Box) -> float:
        return self._how(place, box) - self._how(place, other)

    def are_true(self, places: Collection[str], box: Box, kin: Sequence[Box]) -> bool:
        """Each in the picture as a whole, or else beside all others of its kind."""
        if any(place in places and other in places for place, other in OPPOSITES.items()):
            return False
        if "corner" in places:
            edges = [self._how(place, box) for place in EDGES.intersection(places)]
            if len(edges) < 2 or min(edges) < 2:
                return False
        return all(
            (place not in ("big", "small", "tall", "short") and self._how(place, box) >= 1)
            or (bool(kin) and all(self._lead(place, box, other) >= 1 for other in kin))
            for place in {*places} - {"corner"}
        )

    def rule_out(self, places: Collection[str], box: Box, other: Box, by: float = 1) -> bool:
        """The box clearly leads in one, and is not far behind in any. Two boxes that share half of
        their area may well be one object, which no place tells from itself.
        """
        leads = [self._lead(place, box, other) for place in sorted({*places} - {"corner"})]
        return max(leads, default=0) >= by and sum(leads) >= by and overlap(box, other) < 0.5

    def has_rank(self, rank: Rank, box: Box, kin: Sequence[Box]) -> bool:
        """Only where no other is nearly level with it."""
        leads = [self._lead(rank.place, other, box) for other in kin]
        is_clear = bool(leads) and min(map(abs, leads)) >= 1
        return is_clear and sum(lead > 0 for lead in leads) == rank.number - 1

    def relation(self, place: str, box: Box, landmarks: Sequence[Box]) -> float:
        """How well the box is left of, behind or near the landmark that suits best, in clear
        leads. It is so if that is positive.
        """
        fits = [
            self._nearness(box, other) if place == NEAR else self._lead(place, box, other)
            for other in landmarks
        ]
        return max(fits, default=-math.inf)

    def around(self, place: str, box: Box) -> list[Box]:
        """The box widened to where a relation's landmark must be, and to the opposite side. The two
        are the same for a relation that has no side in the picture.
        """
        (x, y, w, h), (across, down) = box, _LANDMARK_AT.get(place, (0, 0))
        wide = [(x + (n * across - 1) * w, y + (n * down - 1) * h, 3 * w, 3 * h) for n in (1, -1)]
        return [clipped_box(wider, self.width, self.height) or box for wider in wide]

    def _nearness(self, box: Box, other: Box) -> float:
        a, b = self._fractions(box), self._fractions(other)
        gaps = (max(0, a[n] - b[n] - b[n + 2], b[n] - a[n] - a[n + 2]) for n in (0, 1))
        return (_CLOSE - math.hypot(*gaps)) / _FURTHER
