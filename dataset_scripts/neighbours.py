"""A referent's `objects`. Listing all for each of a shelf's n boxes would cost n²."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

MOST_OBJECTS = 128  # no image of COCO has as many
SAME_OBJECT = 0.5  # the `overlap` from which two boxes count as one object's, as in detection

ObjectEntry = dict[str, Any]


def _centre(box: Sequence[float]) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2


class Neighbours:
    """The objects of one image."""

    def __init__(self, objects: list[ObjectEntry]) -> None:
        self.objects = objects

    def around(
        self, box: Sequence[float], category: str | None, is_target: Callable[[ObjectEntry], bool]
    ) -> list[ObjectEntry]:
        """The others, in the source's order. Of too many, the nearest of the target's category,
        which are its distractors, and then the nearest of the rest.
        """
        if len(self.objects) <= MOST_OBJECTS + 1:
            return [other for other in self.objects if not is_target(other)]
        near: dict[int, None] = {}
        for group in dict.fromkeys((category, None)):
            if group in self._trees:
                members, tree = self._trees[group]
                ranks = range(1, min(len(members), MOST_OBJECTS + 1) + 1)
                near |= dict.fromkeys(members[i] for i in tree.query(_centre(box), ranks)[1])
        others = [index for index in near if not is_target(self.objects[index])]
        return [self.objects[index] for index in sorted(others[:MOST_OBJECTS])]

    @cached_property
    def _trees(self) -> dict[str | None, tuple[list[int], Any]]:
        """By category, and under None for all."""
        from scipy.spatial import KDTree

        groups = defaultdict(list)
        for index, item in enumerate(self.objects):
            for group in {item["category"], None}:
                groups[group].append(index)
        return {
            group: (members, KDTree([_centre(self.objects[i]["bbox"]) for i in members]))
            for group, members in groups.items()
        }
