"""A referent's `segmentations`, from those that were staged unchecked."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dataset_scripts.segmentations import checked_text
from dataset_scripts.store.staging import OUTLINES_AT_HAND, Stage
from modeling_reg.core.errors import InputError


def has_sound_outline(stage: Stage) -> bool:
    for text in stage.segmentations():
        with suppress(InputError):
            if checked_text(text, None, None):
                return True
    return False


class Outlines:
    """For the referents of one split, which come image by image."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._checked = functools.lru_cache(OUTLINES_AT_HAND)(self._check)
        self._image = None
        self._counted: set[tuple[int | None, int]] = set()  # of this image
        self.faults = Counter[str]()  # objects whose segmentation is "malformed" or "unnamed"
        self.example = ""

    def of(
        self, referent: Mapping[str, Any], objects: Sequence[Mapping[str, Any]]
    ) -> list[dict[str, Any]]:
        """`objects` are the referent's own and the others, with the staged `segmentation`."""
        if referent["image_id"] != self._image:
            self._image, self._counted = referent["image_id"], set()
        bearers, found = Counter(one["ann_id"] for one in objects), []
        for one in objects:
            ann_id, number = one["ann_id"], one.get("segmentation")
            if number is None:
                continue
            text, fault = self._checked(number, referent["width"], referent["height"])
            if text and ann_id is not None and bearers[ann_id] == 1:
                found.append({"ann_id": ann_id, "segmentation": text})
            elif (text or fault) and (ann_id, number) not in self._counted:
                self._counted.add((ann_id, number))
                self.faults["malformed" if fault else "unnamed"] += 1
                if fault and not self.example:
                    self.example = f"ann_id {ann_id} in image {self._image}: {fault}"
        return found

    def _check(self, number: int, width: int | None, height: int | None) -> tuple[str | None, str]:
        try:
            return checked_text(self._stage.segmentation(number), width, height), ""
        except InputError as error:
            return None, str(error)
