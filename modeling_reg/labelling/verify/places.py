"""Whether words of place and size are true of a box, by the boxes alone. Needs no torch."""

import math
from collections.abc import Collection, Sequence

from modeling_reg.core.boxes import Box

# What counts as a clear lead: as a part of the picture, or for a size as a ratio's logarithm.
_SIDEWAYS, _UPWARDS, _NEARER, _CENTRAL, _LARGER = 0.08, 0.1, 0.1, 0.1, 0.3
_OPPOSITES = {"left": "right", "top": "bottom", "back": "front", "small": "big", "short": "tall"}
_EDGES = frozenset(["left", "right", "top", "bottom"])


class Places:
    def __init__(self, places: Collection[str], width: int, height: int) -> None:
        self.in_corner, self.places = "corner" in places, sorted({*places} - {"corner"})
        self.width, self.height = width, height

    def _how(self, place: str, box: Box) -> float:
        """How much the word suits the box, in clear leads. 0 is the middle of the picture."""
        x, y, w, h = (v / s for v, s in zip(box, (self.width, self.height) * 2, strict=True))
        if place in _OPPOSITES:
            return -self._how(_OPPOSITES[place], box)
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

    def are_true(self, box: Box, kin: Sequence[Box]) -> bool:
        """Each in the picture as a whole, or else beside all others of its kind."""
        if any(
            place in self.places and other in self.places for place, other in _OPPOSITES.items()
        ):
            return False
        if self.in_corner:
            edges = [self._how(place, box) for place in _EDGES.intersection(self.places)]
            if len(edges) < 2 or min(edges) < 2:
                return False
        return all(
            (place not in ("big", "small", "tall", "short") and self._how(place, box) >= 1)
            or (bool(kin) and all(self._lead(place, box, other) >= 1 for other in kin))
            for place in self.places
        )

    def rule_out(self, other: Box, box: Box) -> bool:
        """The box clearly leads in one, and is not far behind in any."""
        leads = [self._lead(place, box, other) for place in self.places]
        return bool(leads) and max(leads) >= 1 and sum(leads) >= 1
